"""A model in memory, with all that the tasks ask of it, whoever trained it."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import regex
import torch
from numpy.typing import NDArray

from zhuyi.attention import ablate
from zhuyi.attention.recording import current_recorder
from zhuyi.cancellation import check_cancelled
from zhuyi.config.generation import GenerationConfig
from zhuyi.config.limits import Limits
from zhuyi.config.options import Head
from zhuyi.config.settings import RankingConfig
from zhuyi.data.batching import Indices, Sequences, batch_by_length
from zhuyi.data.chat import ChatTemplate, Turns
from zhuyi.data.media import FeatureExtractor
from zhuyi.data.media.feature_extraction import default_feature_extractor
from zhuyi.datasets.base import EncodingConfig
from zhuyi.datasets.translate import training_masker
from zhuyi.errors import InputError
from zhuyi.inference.flags import Familiarity
from zhuyi.languages import Languages
from zhuyi.models.base import BaseNetwork, Padded
from zhuyi.models.factory import SPECIAL_TOKENS, build_model
from zhuyi.runtime.devices import to_device, without_cudnn_attention
from zhuyi.runtime.graphs import GraphPool, graphs_enabled
from zhuyi.runtime.linear import PackedWeights
from zhuyi.runtime.workers import Item, Result, parallel_map, worker_count
from zhuyi.storage.checkpoint_files import Files
from zhuyi.storage.folder import ModelFolder, Tokenizers
from zhuyi.storage.manifest import Manifest, SourceProfile
from zhuyi.text.lexicon import Lexicon
from zhuyi.tokenization.base import SpecialTokens, Tokenizer
from zhuyi.tokenization.sentencepiece import END, PAD, START, UNKNOWN, OwnTokenizer

_BLANK_PIECE = regex.compile(r"[\p{P}\p{S}\sĠ]+")
_FEWEST_IN_A_BATCH = 32
_MOST_FEATURES = 2**15  # Texts times width. More gain nothing on a CPU, and fall out of its cache.


@dataclass
class LoadedModel:
    name: str
    arch: str
    tasks: Sequence[str]
    module: BaseNetwork
    source: Tokenizer
    target: Tokenizer
    context: int
    """The most tokens that it has learnt to read at once, special ones included."""
    generations: Mapping[str, GenerationConfig] = field(default_factory=dict)
    """By what they are for: "" for any task, "summarize", or "translate en de"."""
    languages: Languages = (None, None)
    labels: Sequence[str] = ()
    exclusive_labels: bool = True
    """Else each has a probability of its own."""
    mask: int | None = None
    template: ChatTemplate | Turns | None = None
    feature_extractor: FeatureExtractor | None = None
    """If it reads images or sound: what makes vectors of a file."""
    files: Sequence[Path] = ()
    family_files: Files | None = None
    """Its config and tokenizer, if it is of a pretrained family."""
    manifest: Manifest | None = None
    folder: ModelFolder | None = None
    """These two, if zhuyi trained it."""
    packed_weights: PackedWeights | None = None
    """Unless it is being trained."""
    copies: dict[tuple[str, str], bool] = field(default_factory=dict)
    """By prompt and word: whether a translator has been found to give the word back as it is."""
    graph_pools: dict[torch.device, GraphPool] = field(default_factory=dict)

    @classmethod
    def own(cls, tokenizers: Tokenizers, manifest: Manifest) -> Self:
        """Of one of zhuyi's own architectures. Its weights are yet to be assigned."""
        settings, training_config, task, labels = (
            manifest.settings,
            manifest.training_config,
            manifest.task,
            manifest.labels or (),
        )
        assert settings is not None
        source, target = (tokenizer.for_task(task) for tokenizer in tokenizers)
        shape = settings.model_copy(update={"dropout": training_config.dropout})
        longest = (
            settings.max_length
            if settings.positions == "learnt"
            else max(settings.max_length, training_config.max_length)
        )
        return cls(
            *("the model", manifest.arch, [task], build_model(shape, task, (len(source), len(target)), len(labels))),
            *(source, target, longest + source.frame.size()),
            generations={"": _own_generation(target, manifest)} if settings.decoder != "none" else {},
            languages=manifest.languages,
            labels=labels,
            mask=PAD,
            template=Turns(source, training_config.history or 0) if task == "chat" else None,
            feature_extractor=default_feature_extractor(settings),
            manifest=manifest,
        )

    def move(self, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        for module in filter(None, (self.module, getattr(self.feature_extractor, "module", None))):
            module.to(device, dtype)

    @property
    def profile(self) -> SourceProfile | None:
        """Of all that it has learnt from; None if it was pretrained."""
        return self.manifest.source_profile if self.manifest else None

    @property
    def has_placeholders(self) -> bool:
        """Whether it is a translator that was trained on masked text."""
        return bool(self.manifest and self.manifest.placeholders)

    @functools.cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.source.encode, self.source.unknown, self.familiarity.alphabet, self.source.has_words)

    @functools.cached_property
    def blank_tokens(self) -> frozenset[int]:
        """The target tokens that are only space or punctuation."""
        pieces = self.target.pieces(range(len(self.target)))
        return frozenset(token for token, piece in enumerate(pieces) if _BLANK_PIECE.fullmatch(piece))

    @functools.cached_property
    def familiarity(self) -> Familiarity:
        return Familiarity(self.profile, self.source)

    def graph_pool(self) -> GraphPool | None:
        """Return the pool for CUDA graphs of decoding steps, or None if the steps must run in Python."""
        device = self.module.device
        may_have_hooks = self.packed_weights is not None and self.packed_weights.may_change
        if not graphs_enabled(device) or may_have_hooks or current_recorder():
            return None
        if device not in self.graph_pools:
            self.graph_pools[device] = GraphPool(device)
        return self.graph_pools[device]

    @property
    def opening(self) -> list[int]:
        """What stands before a language model's text, so that its first token too has a probability."""
        generation = self.generations[""]
        ids = self.source.frame.before or [id_ for id_ in (generation.start, *generation.ends) if id_ is not None][:1]
        if not ids:
            raise InputError(f"{self.name} names no token for the start of a text (bos_token_id).")
        return list(ids)

    @property
    def lead(self) -> list[int]:
        """What stands before a language model's prompt. For zhuyi's own, each begins a line."""
        return self.opening if self.profile else list(self.source.frame.before)

    def target_frame(self, generation: GenerationConfig | None = None) -> SpecialTokens:
        """Around what an encoder-decoder writes, from the start token on."""
        before, after, *_ = self.target.frame
        return SpecialTokens(((generation or self.generations[""]).start or 0, *before), after)

    def padded(self, sequences: Sequences, batch: Indices, frame: SpecialTokens) -> Padded:
        return Padded(*(to_device(array, self.module.device) for array in sequences.padded(batch, frame)))

    def encoding_config(self, max_length: int, limits: Limits | None = None) -> EncodingConfig:
        """For the course of a model that is trained."""
        general = self.generations.get("", GenerationConfig.parse({}))
        opening = self.opening if self.is_language_model else ()
        parts = (
            general.prompt,
            self.template,
            opening,
            general.ends,
            self.labels,
            self.module.config.encoder == "tree",
        )
        feature_extractor = (
            functools.partial(self.feature_extractor, limits=limits or Limits.parse({}))
            if self.feature_extractor
            else None
        )
        masker = training_masker(self.source, self.languages) if self.has_placeholders else None
        return EncodingConfig(self.source, self.target, max_length, *parts, feature_extractor, masker)

    @property
    def intended_tasks(self) -> list[str]:
        """A checkpoint that has settings for some of its tasks was most likely made for those."""
        if self.manifest:
            return list(self.tasks)
        named = {name.partition(" ")[0] for name in self.generations}
        return [task for task in self.tasks if task in named] or [task for task in self.tasks if task != "generate"]

    @property
    def is_language_model(self) -> bool:
        return not self.module.config.encoder_layers

    def room(self, limits: Limits, texts: int = 1) -> int:
        """The most tokens of text that it is given at once."""
        return max(2, min(self.context - self.source.frame.size(texts), limits.tokens))

    def longest(self, limits: Limits) -> int:
        """The same where text cannot be cut. zhuyi's own models run at any length, if not well."""
        return (
            limits.tokens
            if self.profile and self.module.config.positions != "learnt"
            else min(self.room(limits), self.context - SPECIAL_TOKENS)
        )

    def too_long(self, limits: Limits, what: str) -> str:
        if self.longest(limits) == limits.tokens:
            return str(limits.refusal("tokens", what))
        return f"{what} is past the model's context of {self.context:,} tokens."

    def require_text(self, command: str) -> None:
        if self.feature_extractor:
            raise InputError(f"{self.name} reads images or sound, and {command} is for models that read text.")

    def require_attention(self, consequence: str, kind: str | None = "cross") -> None:
        """Refuse to go on if the model lacks this `kind` of attention; with None, if it has none at all."""
        kinds = self.module.attentions()
        if not kinds and "none" in self.module.config.stacks:
            raise InputError(f"This {self.arch} model has no attention, so {consequence}. A Transformer has.")
        if not kinds:
            raise InputError(
                f"This {self.arch} model has no attention, so {consequence}. All that its decoder gets of "
                f"the source is one vector (context_from={self.module.config.context_from}). To see attention, "
                "train bahdanau, luong, gnmt or transformer as they come."
            )
        if kind and kind not in kinds:
            raise InputError(f"This model has no {kind} attention, so {consequence}. It has: {', '.join(kinds)}.")

    @contextlib.contextmanager
    def running(self, heads: Sequence[Head] = ()) -> Iterator[None]:
        """A block for running it, in which these heads are off."""
        check_cancelled()
        attentions, off = self.module.attentions() if heads else {}, defaultdict(list)
        for kind, layer, head in heads:
            self.require_attention("--ablate has no head to switch off", kind)
            stack = attentions[kind]
            if layer >= len(stack) or head >= stack[layer].heads:
                raise InputError(
                    f"--ablate {kind}:{layer}:{head} names no head of this model. Its {kind} attention has "
                    f"layers 0 to {len(stack) - 1} and heads 0 to {stack[0].heads - 1}."
                )
            off[stack[layer]].append(head)
        packed = self.packed_weights.active() if self.packed_weights else contextlib.nullcontext()
        with ablate(off), packed, without_cudnn_attention(self.module.device):
            yield

    def batches(self, lengths: NDArray[np.int32], tokens: float) -> list[Indices]:
        """Of like length, and of at most so many `tokens`. On a CPU, enough of them for every core."""
        if self.module.device.type != "cpu":
            return batch_by_length([lengths], tokens)
        workers, order = worker_count(torch.get_num_threads()), np.argsort(lengths, kind="stable")
        most = max(_FEWEST_IN_A_BATCH, _MOST_FEATURES // self.module.config.width)
        parts = min(2 * workers * (workers > 1), len(lengths) // _FEWEST_IN_A_BATCH)
        parts = max(parts, -(-len(lengths) // most))
        if parts < 2:
            return batch_by_length([lengths], tokens)
        # As many for each core, with as many tokens in each, so that all cores end together.
        parts, totals = workers * -(-parts // workers), np.cumsum(lengths[order] + 1)
        shares = np.split(order, np.searchsorted(totals, totals[-1] * np.arange(1, parts) / parts))
        return [batch for share in shares for batch in batch_by_length([lengths], tokens, share)]

    def run_each(self, work: Callable[[Item], Result], batches: Sequence[Item], heads: Sequence[Head]) -> list[Result]:
        """On a CPU a batch to a core, unless a recording needs the calls in their order."""

        def if_wanted(batch: Item) -> Result:
            check_cancelled()
            return work(batch)

        with self.running(heads):
            is_serial = self.module.device.type != "cpu" or current_recorder()
            return list(map(if_wanted, batches)) if is_serial else parallel_map(if_wanted, batches)


def _own_generation(target_tokenizer: OwnTokenizer, manifest: Manifest) -> GenerationConfig:
    assert manifest.settings is not None and manifest.source_profile is not None
    values: dict[str, Any] = manifest.settings.model_dump(include=set(RankingConfig.model_fields))
    banned, by_character = [PAD, START, UNKNOWN], manifest.tokens == "characters"
    if manifest.task == "generate":  # Its likeliest text soon goes round in circles, so it draws.
        lines = manifest.training_config.lines
        values |= {
            "start": target_tokenizer.line_end,
            "ends": [target_tokenizer.line_end] if lines else [],
            "banned": [*banned, END],
        }
        return GenerationConfig.parse(
            values | {"sampling": True, "temperature": 0.8, "max_tokens": 400 if lines or by_character else 100}
        )
    if manifest.task != "chat":
        banned += [token for token in range(len(target_tokenizer)) if {*"\n\r"} & {*target_tokenizer.decode([token])}]
    return GenerationConfig.parse(
        values
        | {"start": START, "ends": [END], "banned": banned, "min_tokens": 1, "beam": 5, "ended_first": True}
        | {"length_ratio": manifest.source_profile.length_ratio}
        | {"no_repeat": 3 * (manifest.task in ("summarize", "chat") and not by_character and target_tokenizer.spaced)}
    )
