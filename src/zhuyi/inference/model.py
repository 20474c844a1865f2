"""`LoadedModel`: a network with its tokenizers and settings, whether it is pretrained, fine-tuned or new.

Importing this module does not import torch, which the native decoder does without.
"""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
import regex
from numpy.typing import NDArray

from zhuyi.cancellation import check_cancelled
from zhuyi.config.generation import GenerationConfig
from zhuyi.config.limits import Limits
from zhuyi.config.model import SPECIAL_TOKENS, ModelConfig
from zhuyi.config.options import Head
from zhuyi.config.tasks import task_spec
from zhuyi.data.batching import Indices, Sequences, batch_by_length
from zhuyi.data.chat import ChatTemplate, Turns
from zhuyi.data.media import FeatureExtractor
from zhuyi.data.media.feature_extraction import default_feature_extractor
from zhuyi.datasets.base import EncodingConfig
from zhuyi.datasets.translate import training_masker
from zhuyi.errors import InputError
from zhuyi.inference.default_generation import default_generation_config
from zhuyi.inference.flags import Familiarity
from zhuyi.inference.network import Network
from zhuyi.languages import Languages
from zhuyi.runtime.host import usable_threads
from zhuyi.storage.checkpoint_files import Files
from zhuyi.storage.folder import ModelFolder, Tokenizers
from zhuyi.storage.manifest import Manifest, SourceProfile
from zhuyi.text.glossary import Glossary
from zhuyi.text.lexicon import Lexicon
from zhuyi.text.memory import TranslationMemory
from zhuyi.tokenization.base import SpecialTokens, Tokenizer
from zhuyi.tokenization.sentencepiece import PAD

if TYPE_CHECKING:
    import torch

    from zhuyi.attention import Attention
    from zhuyi.models.base import BaseNetwork, Padded
    from zhuyi.runtime.graphs import GraphPool

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH_TOKENS = 6000
"""The size of a batch for PyTorch, in tokens times hypotheses."""

_BLANK_PIECE = regex.compile(r"[\p{P}\p{S}\sĠ]+")  # Ġ is the space of byte-level BPE.
_MIN_INPUT_TOKENS = 2

# How inputs are divided among the cores of a CPU.
_MIN_SHARD_SIZE = 32
_MAX_SHARD_FEATURES = 2**15  # Inputs times width. A larger batch is no faster, and falls out of the CPU's cache.
_SHARDS_PER_WORKER = 2


@dataclass
class LoadedModel:
    """A model in memory, with everything that the tasks need to run it."""

    name: str
    arch: str
    tasks: Sequence[str]
    network: Network
    source: Tokenizer
    target: Tokenizer
    context: int
    """The context length: the most tokens that it was trained to read at once, including special tokens."""
    generations: Mapping[str, GenerationConfig] = field(default_factory=dict)
    """Its generation settings, by what they are for: "" for any task, "summarize", or "translate en de"."""
    languages: Languages = (None, None)
    labels: Sequence[str] = ()
    exclusive_labels: bool = True
    """False for multi-label classification, where each label has a probability of its own."""
    mask: int | None = None
    """The id of the mask token."""
    template: ChatTemplate | Turns | None = None
    """Turns a dialogue into tokens, if the model can chat."""
    feature_extractor: FeatureExtractor | None = None
    """Turns a file into vectors, if the model reads images or audio."""
    files: Sequence[Path] = ()
    """The paths of the model's files."""
    family_files: Files | None = None
    """Its config and tokenizer files, if it is of a pretrained family."""
    manifest: Manifest | None = None
    """The record of its training, if zhuyi trained or fine-tuned it."""
    folder: ModelFolder | None = None
    """The folder that holds `manifest`."""
    copy_test_cache: dict[tuple[str, str], bool] = field(default_factory=dict)
    """A cache, by prompt and word, of whether a translator copies the word unchanged."""
    memories: Mapping[Languages, TranslationMemory] = field(default_factory=dict)
    """The translation memories that a server has read for it, by language pair. They are never saved."""
    glossaries: Mapping[Languages, Glossary] = field(default_factory=dict)
    """The glossaries that a server has read for it, likewise."""
    graph_pools: dict["torch.device", "GraphPool"] = field(default_factory=dict)

    @classmethod
    def from_manifest(cls, tokenizers: Tokenizers, manifest: Manifest) -> Self:
        """Build a model of one of zhuyi's own architectures, without its weights."""
        settings = manifest.settings
        assert settings is not None
        training_config = manifest.training_config
        spec = task_spec(manifest.task)
        labels = manifest.labels or ()
        source = tokenizers.source.for_task(manifest.task)
        target = tokenizers.target.for_task(manifest.task)

        architecture = settings.model_copy(update={"dropout": training_config.dropout})
        if manifest.tuning and manifest.tuning.anchor_weight:  # It must read an anchor as its base does.
            architecture = architecture.model_copy(update={"token_dropout": 0.0})
        config = ModelConfig.from_scratch(architecture, spec.head, spec.head_outputs or len(labels))

        def build_module() -> "BaseNetwork":
            from zhuyi.models.factory import build_model

            return build_model(config, len(source), len(target))

        max_length = settings.max_length
        if settings.positions != "learnt":  # Fine-tuning may then have used longer texts.
            max_length = max(max_length, training_config.max_length)
        return cls(
            name="the model",
            arch=manifest.arch,
            tasks=[manifest.task],
            network=Network(config, build_module),
            source=source,
            target=target,
            context=max_length + source.special_tokens.size(),
            generations={} if settings.decoder == "none" else {"": default_generation_config(target, manifest)},
            languages=manifest.languages,
            labels=labels,
            mask=PAD,
            template=Turns(source, training_config.history or 0) if task_spec(manifest.task).is_dialogue else None,
            feature_extractor=default_feature_extractor(settings),
            manifest=manifest,
        )

    @property
    def config(self) -> ModelConfig:
        return self.network.config

    @property
    def module(self) -> "BaseNetwork":
        """The PyTorch module."""
        return self.network.module

    def move_feature_extractor(self, device: "torch.device", dtype: "torch.dtype | None" = None) -> None:
        """Move the feature extractor's network, if there is one, to a device and dtype."""
        extractor_module = getattr(self.feature_extractor, "module", None)
        if extractor_module is not None:
            extractor_module.to(device, dtype)

    # What kind of model it is.

    @property
    def is_language_model(self) -> bool:
        """Whether the model is decoder-only."""
        return not self.config.encoder_layers

    @property
    def is_from_scratch(self) -> bool:
        """Whether zhuyi trained it from scratch, even if it was fine-tuned later. If not, its family is pretrained."""
        return self.manifest is not None and self.manifest.is_from_scratch

    @property
    def restarts_past_context(self) -> bool:
        """Whether generation goes on past the context, as it does for a language model trained from scratch."""
        return self.is_language_model and self.is_from_scratch

    @property
    def default_generation(self) -> GenerationConfig:
        """The generation settings for a task that has none of its own. An encoder-only model has no such settings."""
        return self.generations[""]

    @property
    def profile(self) -> SourceProfile | None:
        """Statistics of all the text that the model was trained on. None for a model of a pretrained family."""
        return self.manifest.source_profile if self.manifest else None

    @property
    def finetuning(self) -> Mapping[str, Any]:
        """What fine-tuning recorded, such as the `prompt` and the `target` of a translator. Empty for other models."""
        return (self.manifest and self.manifest.base) or {}

    @property
    def has_placeholders(self) -> bool:
        """Whether the model is a translator that was trained with placeholders for protected spans."""
        return bool(self.manifest and self.manifest.placeholders)

    @property
    def intended_tasks(self) -> list[str]:
        """The tasks that the model was most likely made for, among those that it can run."""
        if self.manifest:
            return list(self.tasks)
        configured = {name.partition(" ")[0] for name in self.generations}
        if tasks_with_settings := [task for task in self.tasks if task in configured]:
            return tasks_with_settings
        # Any generative model can continue a text, so that says nothing of its purpose.
        return [task for task in self.tasks if not task_spec(task).is_decoder_only]

    def require_text(self, command: str) -> None:
        """Raise an `InputError` if the model reads images or audio."""
        if self.feature_extractor:
            raise InputError(f"{self.name} reads images or sound, and {command} is for models that read text.")

    def require_attention(self, consequence: str, kind: str | None = "cross") -> None:
        """Raise an `InputError` if the model lacks this `kind` of attention; with None, if it has none at all."""
        attentions = self.module.attentions()
        if not attentions and "none" in self.config.stacks:
            raise InputError(f"This {self.arch} model has no attention, so {consequence}. A Transformer has.")
        if not attentions:
            raise InputError(
                f"This {self.arch} model has no attention, so {consequence}. All that its decoder gets of "
                f"the source is one vector (context_from={self.config.context_from}). To see attention, "
                "train bahdanau, luong, gnmt or transformer with their default settings."
            )
        if kind and kind not in attentions:
            raise InputError(f"This model has no {kind} attention, so {consequence}. It has: {', '.join(attentions)}.")

    # Its vocabulary and special tokens.

    @functools.cached_property
    def familiarity(self) -> Familiarity:
        return Familiarity(self.profile, self.source)

    @functools.cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.source.encode, self.source.unknown, self.familiarity.alphabet, self.source.has_words)

    @functools.cached_property
    def blank_tokens(self) -> frozenset[int]:
        """The target tokens that are only space or punctuation."""
        pieces = self.target.pieces(range(len(self.target)))
        return frozenset(token for token, piece in enumerate(pieces) if _BLANK_PIECE.fullmatch(piece))

    @property
    def bos_tokens(self) -> list[int]:
        """The BOS tokens that a language model reads before a text, so that its first token has a probability too."""
        if self.source.special_tokens.before:
            return list(self.source.special_tokens.before)
        generation = self.default_generation
        if generation.start is not None:
            return [generation.start]
        if generation.ends:
            return [generation.ends[0]]
        raise InputError(f"{self.name} names no token for the start of a text (bos_token_id).")

    @property
    def prompt_prefix(self) -> list[int]:
        """The tokens before a language model's prompt. For a model trained from scratch, a prompt begins a line."""
        return self.bos_tokens if self.is_from_scratch else list(self.source.special_tokens.before)

    def target_special_tokens(self, generation: GenerationConfig | None = None) -> SpecialTokens:
        """Return the special tokens around an encoder-decoder's target, beginning with the decoder's start token."""
        generation = generation or self.default_generation
        start = generation.start or 0
        return SpecialTokens((start, *self.target.special_tokens.before), self.target.special_tokens.after)

    def decoder_prompt(self, generation: GenerationConfig) -> tuple[int, ...]:
        """Return what an encoder-decoder's output begins with. A text model generates all but the start token."""
        start_tokens = self.target_special_tokens(generation).before
        return start_tokens if self.feature_extractor else start_tokens[:1]

    def encoding_config(self, max_length: int, limits: Limits | None = None) -> EncodingConfig:
        """Return what a dataset needs to encode training examples for this model."""
        generation = self.generations.get("", GenerationConfig.parse({}))
        feature_extractor = None
        if self.feature_extractor:
            feature_extractor = functools.partial(self.feature_extractor, limits=limits or Limits.parse({}))
        return EncodingConfig(
            source=self.source,
            target=self.target,
            max_length=max_length,
            prompt=self.finetuning.get("prompt", generation.prompt),
            template=self.template,
            start_tokens=self.bos_tokens if self.is_language_model else (),
            end_tokens=generation.ends,
            labels=self.labels,
            reads_trees=self.config.encoder == "tree",
            feature_extractor=feature_extractor,
            masker=training_masker(self.source, self.languages) if self.has_placeholders else None,
        )

    # How long an input may be.

    def max_input_tokens(self, limits: Limits, texts: int = 1) -> int:
        """Return how many tokens of one text, or of a pair, fit in the context beside the special tokens."""
        available = self.context - self.source.special_tokens.size(texts)
        return max(_MIN_INPUT_TOKENS, min(available, limits.tokens))

    def max_unsplit_tokens(self, limits: Limits) -> int:
        """Return the most tokens of a text that cannot be split.

        A model trained from scratch runs past its context, if not well, unless its positions are learnt.
        """
        if self.is_from_scratch and self.config.positions != "learnt":
            return limits.tokens
        return min(self.max_input_tokens(limits), self.context - SPECIAL_TOKENS)

    def too_long_message(self, limits: Limits, subject: str) -> str:
        """Return the message for a text that cannot be split and is too long, which names the limit that it passed."""
        if self.max_unsplit_tokens(limits) == limits.tokens:
            return str(limits.exceeded_error("tokens", subject))
        return f"{subject} is past the model's context of {self.context:,} tokens."

    # Running it with PyTorch.

    def padded(self, sequences: Sequences, batch: Indices, special_tokens: SpecialTokens) -> "Padded":
        """Add special tokens to a batch of sequences, pad them, and put them on the model's device."""
        from zhuyi.models.base import Padded
        from zhuyi.runtime.devices import to_device

        arrays = sequences.padded(batch, special_tokens)
        return Padded(*(to_device(array, self.module.device) for array in arrays))

    def batches(self, lengths: NDArray[np.int32], batch_tokens: float) -> list[Indices]:
        """Group inputs of similar length into batches of at most `batch_tokens`. A CPU gets some for every core."""
        if self.module.device.type != "cpu":
            return batch_by_length([lengths], batch_tokens)
        shard_count = self._cpu_shard_count(len(lengths))
        if shard_count == 1:
            return batch_by_length([lengths], batch_tokens)

        # Every shard gets as many tokens, so that all cores finish together.
        order = np.argsort(lengths, kind="stable")
        cumulative_tokens = np.cumsum(lengths[order] + 1)
        boundaries = cumulative_tokens[-1] * np.arange(1, shard_count) / shard_count
        shards = np.split(order, np.searchsorted(cumulative_tokens, boundaries))
        return [batch for shard in shards for batch in batch_by_length([lengths], batch_tokens, shard)]

    def _cpu_shard_count(self, input_count: int) -> int:
        """Return into how many shards a CPU's inputs are divided: 1, or a multiple of the number of workers."""
        from zhuyi.runtime.workers import worker_count

        workers = worker_count(usable_threads())
        max_shard_size = max(_MIN_SHARD_SIZE, _MAX_SHARD_FEATURES // self.config.width)
        shard_count = math.ceil(input_count / max_shard_size)
        if workers > 1:
            shard_count = max(shard_count, min(_SHARDS_PER_WORKER * workers, input_count // _MIN_SHARD_SIZE))
        if shard_count <= 1:
            return 1
        return workers * math.ceil(shard_count / workers)

    def run_each(
        self, function: Callable[[Item], Result], batches: Sequence[Item], ablated_heads: Sequence[Head]
    ) -> list[Result]:
        """Call a function on each batch within `running`, and return the results in order.

        On a CPU the batches run in parallel threads, unless attention is being recorded, which needs them in order.
        """
        from zhuyi.attention.recording import current_recorder
        from zhuyi.runtime.workers import parallel_map

        def run_unless_cancelled(batch: Item) -> Result:
            check_cancelled()
            return function(batch)

        with self.running(ablated_heads):
            if self.module.device.type != "cpu" or current_recorder():
                return [run_unless_cancelled(batch) for batch in batches]
            return parallel_map(run_unless_cancelled, batches)

    @contextlib.contextmanager
    def running(self, ablated_heads: Sequence[Head] = ()) -> Iterator[None]:
        """Enter the context for inference, in which the packed weights are used and the given heads are ablated."""
        from zhuyi.attention import ablate
        from zhuyi.runtime.devices import without_cudnn_attention

        check_cancelled()
        device = self.module.device
        heads_by_module = self._group_heads(ablated_heads) if ablated_heads else {}
        packed_weights = self.network.packed_weights
        packing = packed_weights.active() if packed_weights else contextlib.nullcontext()
        with ablate(heads_by_module), packing, without_cudnn_attention(device):
            yield

    def _group_heads(self, heads: Sequence[Head]) -> dict["Attention", list[int]]:
        """Check that the heads of `--ablate` exist, and group them by their attention module."""
        attentions = self.module.attentions()
        heads_by_module = defaultdict(list)
        for kind, layer, head in heads:
            self.require_attention("--ablate has no head to switch off", kind)
            layers = attentions[kind]
            if layer >= len(layers) or head >= layers[layer].heads:
                raise InputError(
                    f"--ablate {kind}:{layer}:{head} names no head of this model. Its {kind} attention has "
                    f"layers 0 to {len(layers) - 1} and heads 0 to {layers[0].heads - 1}."
                )
            heads_by_module[layers[layer]].append(head)
        return heads_by_module

    def graph_pool(self) -> "GraphPool | None":
        """Return the pool for CUDA graphs of decoding steps, or None if the steps must run in Python."""
        from zhuyi.attention.recording import current_recorder
        from zhuyi.runtime.graphs import GraphPool, graphs_enabled

        device = self.module.device
        packed_weights = self.network.packed_weights
        may_have_hooks = packed_weights is not None and packed_weights.may_change
        if not graphs_enabled(device) or may_have_hooks or current_recorder():
            return None
        if device not in self.graph_pools:
            self.graph_pools[device] = GraphPool(device)
        return self.graph_pools[device]
