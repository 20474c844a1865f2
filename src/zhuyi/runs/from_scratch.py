"""Build a randomly initialized model, sized to its data and budget."""

from collections.abc import Mapping
from typing import Any

import torch

from zhuyi.config.architectures import default_arch
from zhuyi.config.plugins import SCORE_FACTORIES
from zhuyi.config.run_options import TrainOptions
from zhuyi.config.settings import Architecture
from zhuyi.console import notifier
from zhuyi.data.translation_table import estimate_translations
from zhuyi.errors import pluralize
from zhuyi.inference.model import LoadedModel
from zhuyi.models.transformer import TransformerDecoder
from zhuyi.runs.base_model import portable_name
from zhuyi.runs.fit import InitialModel, count_parameters_within_limit
from zhuyi.runs.planning import Hardware, Plan, plan_from_scratch
from zhuyi.runs.tokenize import TokenizedData
from zhuyi.runtime.score_checks import ScoreTrial
from zhuyi.storage.folder import digests_of
from zhuyi.storage.manifest import Manifest, ScoreSample
from zhuyi.tokenization.sentencepiece import END
from zhuyi.training.freezing import add_char_ngrams, add_lexicon, add_naive_bayes, token_spellings

_MAX_TRIAL_LENGTH = 160
_ATTENTION_VARIANTS = ("key_value_heads", "attention_window", "latent_rank", "rope_scaling")


class FromScratch:
    """The `fit.ModelBuilder` for training from scratch."""

    def __init__(
        self,
        tokenized: TokenizedData,
        fixed: Mapping[str, Any],
        options: TrainOptions,
        assumed_tokens: float | None = None,
    ) -> None:
        """Under a time budget, `assumed_tokens` sizes the validation set in place of the planned number of tokens."""
        self.data = tokenized.data
        self._tokenized = tokenized
        self._options = options
        self._assumed_tokens = assumed_tokens
        self._fixed = tokenized.derived_settings | dict(fixed)
        if tokenized.image_encoder:
            self._fixed |= {"front": "features", "features": tokenized.image_encoder.module.config.width}

    def plan(self, hardware: Hardware, started: float) -> Plan:
        return plan_from_scratch(
            self._tokenized.task,
            self._fixed,
            self.data.training,
            self.data.example_count,
            len(self._tokenized.tokenizers.target),
            self._tokenized.budget,
            hardware,
            started,
            self._assumed_tokens,
        )

    def build(self, plan: Plan) -> InitialModel:
        tokenized = self._tokenized
        files = tokenized.tokenizers.files
        if tokenized.image_encoder:
            files |= tokenized.image_encoder.files
        manifest = self._manifest(plan, files)
        settings = manifest.settings
        assert settings is not None

        model = LoadedModel.from_manifest(tokenized.tokenizers, manifest)  # Its parameters have no storage yet.
        model.feature_extractor = tokenized.feature_extractor
        if settings.score in SCORE_FACTORIES:
            model.manifest = manifest = manifest.model_copy(update={"score_sample": _try_score(model)})
        parameters = count_parameters_within_limit(model, self._options)
        notify = notifier(self._options.quiet)
        notify(f"Model: {manifest.arch}, {_describe(settings)}; {parameters / 1e6:.2f}M parameters.")
        if not self._options.dry_run:
            model.module.initialise(manifest.seed, self._token_counts(len(model.target)))
            if settings.spelling:
                add_char_ngrams(model.module, model.source)
            if manifest.has_naive_bayes:
                add_naive_bayes(model.module).count(self.data.training, token_spellings(model.source))
            if settings.lexicon_pairs:
                self._start_from_lexicon(model, settings.lexicon_pairs)
        return InitialModel(model, manifest, files, tokenized.image_encoder)

    def _start_from_lexicon(self, model: LoadedModel, max_pairs: int) -> None:
        """Make the untrained model translate token by token, by a lexicon that is estimated from the data."""
        vocabularies = len(model.source), len(model.target)
        add_lexicon(model.module, estimate_translations(self.data.training, max_pairs, vocabularies))
        if isinstance(model.module.decoder, TransformerDecoder):
            model.module.decoder.initialise_to_copy()

    def _manifest(self, plan: Plan, files: Mapping[str, bytes]) -> Manifest:
        tokenized = self._tokenized
        options = self._options
        return Manifest.parse(
            {
                "task": tokenized.task.name,
                "arch": options.arch or default_arch(tokenized.task.name),
                "tokens": tokenized.token_type,
                "seed": options.seed,
                "source_lang": self.data.languages[0],
                "target_lang": self.data.languages[1],
                "settings": plan.settings,
                "tokenizers": digests_of(files),
                "source_profile": tokenized.profile,
                "placeholders": tokenized.has_placeholders or None,
                "labels": tokenized.labels or None,
                "base": {"name": portable_name(options.base)} if options.base else None,
            }
        )

    def _token_counts(self, vocabulary: int) -> torch.Tensor:
        """Count how often the model has to predict each token. The counts initialize the output bias."""
        rows = self.data.training
        if self._tokenized.task.is_encoder_decoder:
            counts = rows.target.counts(vocabulary)
            counts[END] = len(rows)
        else:
            counts = rows.source.counts(vocabulary)
            counts[END] = 0
        return torch.from_numpy(counts)


def _try_score(model: LoadedModel) -> ScoreSample | None:
    """Check that a plugin's score suits the model, and return a sample by which to recognize it later."""
    attentions = model.module.attentions()
    layers = [layer for layers in attentions.values() for layer in layers if not isinstance(layer.score, str)]
    if not layers:
        return None
    layer = layers[0]
    sizes = {"head_width": layer.head_width, "heads": layer.heads, "length": min(_MAX_TRIAL_LENGTH, model.context)}
    trial = ScoreTrial(model.config.score, **sizes)
    if model.generations:
        trial.check_generation(attentions)
    return ScoreSample.parse(sizes | {"values": trial.sample()})


def _describe(architecture: Architecture) -> str:
    """Describe an architecture, as in "2+2 layers, 128 wide, 2 heads, dropout 0.1"."""
    unused = architecture.unused_settings()
    parts = []
    depths = [getattr(architecture, name) for name in ("encoder_layers", "decoder_layers") if name not in unused]
    if depths:
        noun = "layer" if depths == [1] else "layers"
        if "cell" not in unused:
            noun = f"{architecture.cell.upper()} {noun}"
        parts.append(f"{'+'.join(map(str, depths))} {noun}")
    parts.append(f"{architecture.width} wide")

    if "heads" not in unused:
        parts.append(pluralize(architecture.heads, "head"))
        if architecture.score != "scaled_dot":
            parts.append(f"{architecture.score} scores")
        parts += [f"{name}={value}" for name in _ATTENTION_VARIANTS if (value := getattr(architecture, name))]
        if architecture.positions == "alibi":
            parts.append("ALiBi")
        if architecture.weighting != "soft":
            parts.append(f"{architecture.weighting} weighting")
    elif "none" not in architecture.stacks:
        parts.append("no attention")
    parts.append(f"dropout {architecture.dropout:g}")
    return ", ".join(parts)
