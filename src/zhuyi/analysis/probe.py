"""`Probe`: teacher-forced passes through any model, with some inputs faded out or some layers skipped.

Attribution, the lens and the cost of a head are all made of such passes.
"""

import contextlib
import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from zhuyi.attention import Attention, padding_mask, record
from zhuyi.attention.recording import Call
from zhuyi.config.tasks import task_spec
from zhuyi.data.batching import Sequences, Vectors
from zhuyi.inference.model import LoadedModel
from zhuyi.layers.block import Block
from zhuyi.models.base import Padded
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.models.encoder_only import EncoderModel
from zhuyi.tasks.base import Replay
from zhuyi.tasks.encoder import token_types
from zhuyi.tokenization.base import SpecialTokens
from zhuyi.views.attention_maps import join_steps

Module = TypeVar("Module", bound=nn.Module)
BlockOutputs = Mapping[nn.Module, Any]
_SPACE_PIECES = ("▁", "Ġ")  # Of SentencePiece, and of byte-level BPE.


class Outputs(NamedTuple):
    """The outputs of one replay that an analysis follows."""

    replay: Replay
    positions: Sequence[int]
    """Where each is predicted: at a step of the decoder, or at a token of an encoder-only model.

    The label of a whole text is at 0. An answer has its start at 0 and its end at 1.
    """
    choices: Sequence[int]
    """What each is: a token id, the index of a label, or for an answer a position in the source."""


class Probe:
    """A private copy of a model's modules, which shares their weights.

    The hooks go on the copy, so other threads can go on using the model. One thread may use a probe at a time.
    """

    def __init__(self, model: LoadedModel) -> None:
        self.model = model
        self.module = _copy_structure(model.module)
        self._presence: Tensor | None = None
        # Matrices may be stored in fewer bits than the model computes with.
        self._dtype = min(self.module.parameters(), key=lambda parameter: parameter.ndim).dtype
        for layer in self.module.modules():
            if isinstance(layer, nn.RNNBase):
                layer.train()  # cuDNN has a backward pass only in this mode. The layer itself has no dropout.
        self._source_stack: Any = self.module.encoder or self.module.decoder
        if not model.feature_extractor:
            self._hook_embedding(self._source_stack, shift=0)
            if isinstance(self.module, EncoderModel) and self.module.decoder:  # It reads the text again.
                self._hook_embedding(self.module.decoder, shift=1)

    @property
    def finds_answers(self) -> bool:
        """Whether the head chooses the start and the end of a span, and not a class."""
        has_tags = any(task_spec(task).has_named_labels for task in self.model.tasks)
        return self.module.config.head == "tokens" and not has_tags

    @functools.cached_property
    @torch.inference_mode(False)
    def baseline(self) -> Tensor:
        """The embedding `[width]` that stands for the absence of a token: that of a space, or else the mean of all.

        Not zeros, since a norm scales any small vector up again, and the output would jump. The mean is small too, and
        on the way from it the output of T5 or Llama swings wildly.
        """
        embeddings = self._source_stack.embedding.weight.detach()
        pieces = self.model.source.pieces(range(len(self.model.source)))
        space = next((token for token, piece in enumerate(pieces) if piece in _SPACE_PIECES), None)
        return embeddings.mean(0, dtype=torch.float32) if space is None else embeddings[space].float()

    def blocks(self, side: str) -> list[nn.Module]:
        """Return the Transformer blocks of the "encoder" or the "decoder", or none if it is no Transformer."""
        stack = getattr(self.module, side)
        return [module for module in stack.modules() if isinstance(module, Block)] if stack else []

    def states(self, batch: Sequence[Outputs], presence: Tensor | None = None) -> Tensor:
        """Run a batch, and return a vector for each output of each replay, in order: `[outputs, features]`.

        `presence` `[batch, source positions]` mixes each input with its baseline: 1 keeps it, and 0 replaces it.
        """
        self._presence = presence
        replays = [outputs.replay for outputs in batch]
        source = self._source(replays)
        rows = [row for row, outputs in enumerate(batch) for _ in outputs.positions]
        positions = [position for outputs in batch for position in outputs.positions]
        if isinstance(self.module, EncoderModel):
            return self._head_logits(self.module, source, replays, rows, positions)

        module = cast(EncoderDecoder, self.module)
        decoder_input = source.tokens  # A decoder-only model has the whole text as its source.
        if replays[0].target:
            targets = [replay.target.ids[:-1] for replay in replays if replay.target]
            decoder_input = self._padded(Sequences.of(targets)).tokens
        return module.decoder(decoder_input, module.start(source)).states[rows, positions]

    def logits(self, states: Tensor) -> Tensor:
        """Map the result of `states` to `[outputs, classes]`. An encoder-only model's are its logits already."""
        if isinstance(self.module, EncoderDecoder):
            states = self.module.decoder.logits(states)
        return states.float()

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1) if self._classes_compete(logits) else logits.sigmoid()

    def log_odds(self, states: Tensor, batch: Sequence[Outputs]) -> Tensor:
        """Return log(p / (1 - p)) of each output's choice: `[outputs]`.

        Unlike the log-probability, this still moves when the model is all but sure.
        """
        logits = self.logits(states)
        choices = torch.tensor([[choice] for outputs in batch for choice in outputs.choices], device=logits.device)
        chosen = logits.gather(1, choices).squeeze(1)
        if not self._classes_compete(logits):
            return chosen
        return chosen - logits.scatter(1, choices, -torch.inf).logsumexp(1)

    @torch.inference_mode()
    def record_attention(
        self, replay: Replay, modules: Sequence[Attention], heads: Sequence[int] | None = None
    ) -> dict[Attention, Call]:
        """Run a replay, and return the call of each module. A recurrent decoder's steps are joined into one."""
        with record(set(modules), heads) as calls:
            self.states([Outputs(replay, [], [])])
        return {module: join_steps([call for call in calls if call.layer is module]) for module in modules}

    @contextlib.contextmanager
    def recording_blocks(self) -> Iterator[BlockOutputs]:
        """Collect what each Transformer block returns, in the order in which they run."""
        outputs: dict[nn.Module, Any] = {}

        def keep(block: nn.Module, _: object, output: Any) -> None:
            outputs[block] = output

        with contextlib.ExitStack() as hooks:
            for block in self.blocks("encoder") + self.blocks("decoder"):
                hooks.enter_context(block.register_forward_hook(keep))
            yield outputs

    @contextlib.contextmanager
    def skipping(self, outputs: BlockOutputs) -> Iterator[None]:
        """Make these blocks return the given outputs, without running."""
        for block, output in outputs.items():
            block.forward = lambda *_, output=output, **__: output
        try:
            yield
        finally:
            for block in outputs:
                del block.forward

    def _classes_compete(self, logits: Tensor) -> bool:
        if self.module.config.head != "sequence":
            return True
        return self.model.exclusive_labels and logits.shape[-1] > 1

    def _padded(self, sequences: Sequences) -> Padded:
        return self.model.padded(sequences, np.arange(len(sequences.lengths)), SpecialTokens())

    def _source(self, replays: Sequence[Replay]) -> Padded:
        """Batch the sources. An image fades to the mean colour of its processor, and a recording to silence."""
        media = [replay.media for replay in replays if replay.media]
        if not media:
            return self._padded(Sequences.of(replay.source.ids for replay in replays))
        vectors, lengths = self._padded(Vectors.of(features for features, _ in media))
        if self._presence is None:
            return Padded(vectors, lengths)
        features, axis = media[0]
        assert axis.canvas is not None
        baseline = float(features.min()) if axis.medium == "sound" else 0.0
        presence = self._presence[:, axis.canvas.first : axis.canvas.first + vectors.shape[1], None]
        return Padded(baseline + presence * (vectors - baseline), lengths)

    def _hook_embedding(self, stack: Any, shift: int) -> None:
        """Make a stack fade its tokens by the current presence, which belongs to the token `shift` places later."""

        def fade(_: nn.Module, __: object, vectors: Tensor) -> Tensor:
            if self._presence is None:
                return vectors
            presence = pad(self._presence, (shift, -shift), value=1.0)
            faded = torch.lerp(self.baseline, vectors.float(), presence[..., None].float())
            return faded.to(self._dtype)

        stack.embedding.register_forward_hook(fade)

    def _head_logits(
        self, module: EncoderModel, source: Padded, replays: Sequence[Replay], rows: list[int], positions: list[int]
    ) -> Tensor:
        length = source.tokens.shape[1]
        states = module.states(source, token_types(self.model, [replay.second for replay in replays], length))
        if module.config.head == "sequence":
            return module.class_logits(source, states, self._presence).mean(0)[rows]
        if not self.finds_answers:
            return module.head(states[rows, positions])

        # As in `answer`, the choice is among the context's tokens and the first token, which means "no answer".
        is_candidate = padding_mask(source.lengths - len(self.model.source.special_tokens.after), length)
        for row, replay in enumerate(replays):
            is_candidate[row, 1 : replay.second] = False
        logits = module.head(states).masked_fill(~is_candidate[..., None], -torch.inf)
        return logits.mT[rows, positions]


def _copy_structure(module: Module) -> Module:
    """Copy a module, but share its tensors, and its attention layers, by which recording and ablation find heads."""
    if isinstance(module, Attention):
        return module
    clone = copy.copy(module)
    for name, value in vars(module).items():
        if isinstance(value, dict):  # Its children and its hooks are in these.
            vars(clone)[name] = value.copy()
    for name, child in module.named_children():
        setattr(clone, name, _copy_structure(child))
    return clone
