"""The flat keys of `--set` and `--config`. Defaults come from `sizing`, which fills in every one."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from zhuyi.config.errors import InputError
from zhuyi.config.schema import Schema


class Architecture(Schema, noun="setting"):
    """What a model is made of."""

    width: int = Field(ge=2, description="Features of each token's state.")
    heads: int = Field(ge=1, description="Attention heads; they divide the width.")
    encoder_layers: int = Field(ge=1, le=1000, description="Blocks in the encoder.")
    decoder_layers: int = Field(ge=1, le=1000, description="Blocks in the decoder.")
    feed_forward: int = Field(ge=1, description="Inner width of the feed-forward layers.")
    activation: Literal["relu", "gelu", "silu"] = Field(description="Their activation.")
    gated: bool = Field(description="Whether the activation gates a second projection.")
    norm_first: bool = Field(description="Normalise before each branch, or else after its residual.")
    bias: bool = Field(description="Biases in the blocks' linear layers.")
    positions: Literal["rotary", "sinusoidal"] = Field(description="How the model knows word order.")
    qk_norm: bool = Field(description="RMS-normalise queries and keys.")
    shared_vocabulary: bool = Field(description="One tokenizer and one embedding for both languages.")
    dropout: float = Field(ge=0, lt=1, description="Dropout of embeddings and of each branch's output.")
    token_dropout: float = Field(ge=0, lt=1, description="Share of input tokens that training blanks.")

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        step = self.heads * 2 if self.positions == "rotary" or self.heads % 2 else self.heads
        if self.width % step:
            raise InputError(f"With heads={self.heads}, width must be a multiple of {step}, not {self.width}.")
        return self


class Recipe(Schema, noun="setting"):
    """How it is trained."""

    optimizer: Literal["muon", "adam"] = Field(
        description="`muon` for the matrices and Adam for the rest, or `adam` for all."
    )
    learning_rate: float = Field(gt=0, description="Adam's highest rate.")
    muon_rate: float = Field(gt=0, description="Muon's highest rate.")
    weight_decay: float = Field(ge=0, description="Decoupled decay of the matrices.")
    embedding_decay: float = Field(ge=0, description="The same for the embeddings.")
    schedule: Literal["linear", "inverse_sqrt"] = Field(
        description="After warm-up: level, then `linear` to zero at the budget's end; or the 2017 paper's."
    )
    warmup: int = Field(ge=0, description="Steps over which the rate rises.")
    label_smoothing: float = Field(ge=0, lt=1, description="Share of each target spread over all tokens.")
    clip: float = Field(ge=0, description="Largest norm of a step's gradient; 0 for no clipping.")
    batch_tokens: int = Field(ge=1, description="Tokens in a step: the mean of the two sides, with padding.")
    micro_batches: int = Field(ge=1, description="Passes that a step is accumulated over. More take less memory.")


class Tokenization(Schema, noun="setting"):
    """How text becomes examples."""

    source_vocabulary: int = Field(ge=1, le=1_000_000, description="Source tokens to learn; it adapts to the text.")
    target_vocabulary: int = Field(ge=1, le=1_000_000, description="The same for the target, or for both if shared.")
    max_length: int = Field(ge=1, description="Pairs with more tokens on a side are left out of training.")


class Settings(Tokenization, Recipe, Architecture):
    @property
    def architecture(self) -> Architecture:
        return Architecture.parse(self.model_dump(include=set(Architecture.model_fields)))

    @classmethod
    def parse_some(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Check and convert a few settings, each by itself."""
        cls.check_names(values)
        checked = {}
        for name, value in values.items():
            field = cls.model_fields[name]
            kind: Any = Annotated[field.annotation, field]
            try:
                checked[name] = TypeAdapter(kind, config={"allow_inf_nan": False}).validate_python(value)
            except ValidationError as error:
                raise cls.explain(error, name) from None
        return checked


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
