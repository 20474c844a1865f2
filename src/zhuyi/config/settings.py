"""The flat keys of `--set` and `--config`. A preset fixes some, and `sizing` derives others."""

import json
import math
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from zhuyi.config.schema import Schema
from zhuyi.config.training import TrainingConfig
from zhuyi.errors import InputError

LengthPenalty = Annotated[float, Field(ge=-10, le=10)]
LengthOffset = Annotated[float, Field(ge=0, le=1000)]
CoveragePenalty = Annotated[float, Field(ge=0, le=10)]
BANDS, FRAMES, CELL = 80, 4, 8
"""Of zhuyi's own models: mel bands, frames of 10 ms in a position of sound, and pixels along a cell of an image."""
_PAPERS_NAMES = {"hard": "sample", "general": "bilinear", "concat": "additive"}
_RENAMED = BeforeValidator(lambda value: _PAPERS_NAMES.get(str(value), value))
_BLOCK_KEYS: tuple[str, ...] = ("feed_forward", "activation", "gated", "norm_first", "bias", "positions", "qk_norm")
_BLOCK_KEYS += ("embedding_scale", "output_bias")
_LAYERED = ("transformer", "recurrent")
_ATTENTION_KEYS = ("heads", "score", "weighting", "attention_top_k")


class Architecture(Schema, noun="setting"):
    """What a model is made of. A setting that it has no use for is not saved, so each of those has a default."""

    encoder: Literal["transformer", "recurrent", "tree", "plain", "none"] = Field(
        "transformer", description="What reads the source."
    )
    decoder: Literal["transformer", "recurrent", "window", "none"] = Field(
        "transformer", description="What writes the target."
    )
    front: Literal["tokens", "sound", "pixels", "features"] = Field(
        "tokens", description="What the encoder is given. The task and the base decide it."
    )
    image_size: int = Field(64, ge=16, le=1024, multiple_of=8, description="The side that images are scaled to.")
    features: int = Field(0, ge=0, description="Numbers in each vector of a frozen base. The base decides it.")
    width: int = Field(ge=2, le=2**20, description="Features of each token's state.")
    encoder_layers: int = Field(0, ge=1, le=1000, description="Layers in the encoder.")
    decoder_layers: int = Field(0, ge=1, le=1000, description="Layers in the decoder.")
    shared_vocabulary: bool = Field(description="One tokenizer and one embedding for both languages.")
    dropout: float = Field(ge=0, lt=1, description="Dropout of embeddings and of each layer's or branch's output.")
    token_dropout: float = Field(ge=0, lt=1, description="Share of the input that training blanks.")

    heads: int = Field(1, ge=1, description="Attention heads; they divide the width.")
    score: Annotated[Literal["scaled_dot", "dot", "additive", "bilinear"], _RENAMED] = Field(
        "scaled_dot", description="The score function."
    )
    weighting: Annotated[Literal["soft", "sample", "argmax", "top_k"], _RENAMED] = Field(
        "soft", description="From scores to weights. `sample`, or `hard`, is a draw in training and the arg max after."
    )
    attention_top_k: int = Field(2, ge=1, description="Keys that `weighting=top_k` keeps.")

    feed_forward: int = Field(1, ge=1, le=2**24, description="Inner width of the feed-forward layers.")
    activation: Literal["relu", "gelu", "gelu_tanh", "silu"] = Field("silu", description="Their activation.")
    gated: bool = Field(True, description="Whether the activation gates a second projection.")
    norm_first: bool = Field(True, description="Normalise before each branch, or else after its residual.")
    bias: bool = Field(False, description="Biases in the blocks' linear layers.")
    positions: Literal["rotary", "sinusoidal", "learnt", "none"] = Field(
        "rotary", description="How the model knows word order."
    )
    qk_norm: bool = Field(False, description="RMS-normalise queries and keys.")
    embedding_scale: bool = Field(True, description="Multiply the embeddings by the root of the width.")
    output_bias: bool = Field(True, description="A bias on the scores of tokens.")

    cell: Literal["rnn", "gru", "lstm"] = Field("lstm", description="The recurrent cell; `rnn` is the plain one.")
    residual: bool = Field(False, description="Add each recurrent layer's input to its output.")
    directions: int = Field(2, ge=1, le=2, description="In which the encoder reads. Two share the width.")
    bidirectional: Literal["all", "first"] = Field("all", description="Which of its layers read in both.")
    reverse_source: bool = Field(False, description="The encoder reads the source backwards.")
    context_from: Literal["none", "summary", "previous", "present", "bottom"] = Field(
        "present", description="What a step gets of the source: nothing, its summary, or attention from that state."
    )
    input_feeding: bool = Field(False, description="A step reads the last step's state joined with its context.")
    window: int = Field(5, ge=1, le=1000, description="Tokens that the feed-forward language model sees.")
    pooling: Literal["max", "query", "gate", "mean"] = Field(
        "max", description="How a classifier makes one vector of a text's states."
    )
    spelling: bool = Field(False, description="Tokens that have runs of characters in common learn from each other.")
    phrases: bool = Field(False, description="A linear model on tokens and their pairs has half the say in a label.")

    @classmethod
    def draft(cls, values: Mapping[str, Any]) -> Self:
        """Unchecked, and perhaps with no sizes yet."""
        return cls.model_construct(**values)

    @property
    def stacks(self) -> tuple[str, str]:
        return self.encoder, self.decoder

    @property
    def attends(self) -> bool:
        """Whether the decoder has cross-attention."""
        has_both = "none" not in self.stacks
        return has_both and (self.decoder == "transformer" or self.context_from not in ("none", "summary"))

    @property
    def attending(self) -> dict[str, Any]:
        """Arguments for `Attention`."""
        top_k = self.attention_top_k if self.weighting == "top_k" else None
        return {"heads": self.heads, "score": self.score, "weighting": self.weighting, "top_k": top_k}

    @property
    def layer_directions(self) -> list[int]:
        """Of each layer of a recurrent encoder."""
        above = self.directions if self.bidirectional == "all" else 1
        return [self.directions, *[above] * (self.encoder_layers - 1)]

    @property
    def layer_inputs(self) -> list[int]:
        """How many vectors each layer of a recurrent decoder reads at a step."""
        bottom = 1 + (self.context_from in ("summary", "previous")) + self.input_feeding
        return [bottom, *[1 + (self.context_from == "bottom")] * (self.decoder_layers - 1)]

    def idle(self) -> dict[str, str]:
        """The settings that have no effect on this model, and what each would need."""
        needs: list[tuple[Iterable[str], bool, str]] = [
            (["front"], self.front != "tokens", "images or sound"),
            (["image_size"], self.front == "pixels", "a captioner with no base"),
            (["features"], self.front == "features", "a captioner with a base"),
            (["attention_top_k"], self.weighting == "top_k", "weighting=top_k"),
            (["bidirectional"], self.directions == 2, "directions=2"),
            (["input_feeding", "coverage_penalty"], self.attends, "attention"),
            (_ATTENTION_KEYS, self.attends or "transformer" in self.stacks, "attention"),
            (_BLOCK_KEYS, "transformer" in self.stacks, "a Transformer"),
            (["cell", "residual"], "recurrent" in self.stacks, "a recurrent model"),
            (["directions", "bidirectional", "reverse_source"], self.encoder == "recurrent", "a recurrent encoder"),
            (["context_from", "input_feeding"], self.decoder == "recurrent", "a recurrent decoder"),
            (["context_from", "input_feeding"], self.encoder != "none", "an encoder"),
            (["encoder_layers"], self.encoder in _LAYERED, "an encoder of layers"),
            (["decoder_layers"], self.decoder in _LAYERED, "a decoder of layers"),
            (["window"], self.decoder == "window", "the feed-forward language model"),
            (["pooling", "phrases"], self.decoder == "none" and self.encoder in _LAYERED, "a classifier"),
            (["spelling"], self.decoder == "none", "a classifier or a tagger"),
            (RankingConfig.model_fields, self.decoder != "none", "a model that writes"),
        ]
        return {name: need for names, is_met, need in needs if not is_met for name in names}

    @model_serializer(mode="wrap")
    def _without_idle(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        idle = self.idle()
        return {name: value for name, value in dump(self).items() if name not in idle and value is not None}

    @property
    def width_unit(self) -> int:
        """What the width must be a multiple of. Directions share it, heads too, and positions come in pairs."""
        idle = self.idle()
        heads, positions = 1 if "heads" in idle else self.heads, "none" if "positions" in idle else self.positions
        halved = positions == "sinusoidal" or (self.encoder == "recurrent" and self.directions == 2)
        return math.lcm(heads * (1 + (positions == "rotary")), 1 + halved)

    def check_width(self) -> None:
        if self.width % self.width_unit:
            cause = "For this model" if self.heads == 1 else f"With heads={self.heads},"
            raise InputError(f"{cause} width must be a multiple of {self.width_unit}, not {self.width}.")

    @model_validator(mode="after")
    def _width_divides(self) -> Self:
        self.check_width()
        return self


class LengthConfig(Schema, noun="setting"):
    """How much of an example a model learns from at once."""

    max_length: int = Field(ge=1, description="The most tokens on a side of an example.")
    history: int | None = Field(None, ge=0, description="Turns before a message that an encoder-decoder reads.")
    lines: bool | None = Field(None, description="Each line is an example, so a language model stops at its end.")


class TokenizationConfig(LengthConfig):
    """How text becomes examples."""

    source_vocabulary: int = Field(ge=1, le=1_000_000, description="Source tokens to learn; it adapts to the text.")
    target_vocabulary: int = Field(ge=1, le=1_000_000, description="The same for the target, or for both if shared.")


class RankingConfig(Schema, noun="setting"):
    """How its hypotheses are ranked, unless a call says otherwise (Wu et al., 2016)."""

    length_penalty: LengthPenalty = Field(1.0, description="Divide the log-probability by length^this.")
    length_offset: LengthOffset = Field(0.0, description="The length counts as (this + length) / (this + 1).")
    coverage_penalty: CoveragePenalty = Field(0.0, description="Weight of the penalty for source left unattended.")

    def normalised(self, log_probability: float, length: int) -> float:
        return log_probability / ((self.length_offset + length) / (self.length_offset + 1)) ** self.length_penalty


class Settings(RankingConfig, TokenizationConfig, TrainingConfig, Architecture):
    @classmethod
    def parse_some(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """`layers` stands for the encoder's and the decoder's, and `vocabulary` for the source's and the target's."""
        values = dict(values)
        if "vocabulary" in values:
            values = dict.fromkeys(["source_vocabulary", "target_vocabulary"], values.pop("vocabulary")) | values
        if "layers" in values:
            values = dict.fromkeys(["encoder_layers", "decoder_layers"], values.pop("layers")) | values
        return super().parse_some(values)


def read_config(path: Path) -> dict[str, Any]:
    """The keys of a `--config` file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} must be JSON, or TOML with lines such as dropout = 0.1: {error}.") from None
    return dict(values)
