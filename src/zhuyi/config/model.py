"""All that the layers need to know of a model: its architecture, and the switches that pretrained families set."""

from typing import Any, Literal, Self

from pydantic import Field

from zhuyi.config.settings import BANDS, CELL, FRAMES, Architecture

Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "tanh"]


class ModelConfig(Architecture):
    """The defaults are those of zhuyi's own models. With no layers on a side, there is no encoder or no decoder."""

    encoder_layers: int = Field(0, ge=0, le=1000)
    decoder_layers: int = Field(0, ge=0, le=1000)
    shared_vocabulary: bool = True
    token_dropout: float = 0.0

    front: Literal["tokens", "sound", "pixels", "features", "patches"] = "tokens"  # type: ignore[assignment]
    image_size: int = Field(64, ge=1, le=4096)
    cell_size: int = Field(CELL, ge=1)
    bands: int = Field(BANDS, ge=1, le=512)
    frames: int = FRAMES
    source_positions: int = Field(0, ge=0, le=100_000)
    """If set, every source is padded to so many, and the padding is attended to like the rest."""

    norm: Literal["layer", "rms"] = "layer"
    norm_epsilon: float = Field(1e-5, ge=0)
    head_width: int | None = Field(None, ge=1)
    key_value_heads: int | None = Field(None, ge=1)
    key_bias: bool = True
    """Where the other projections have one."""
    activation: Activation = "silu"  # type: ignore[assignment]

    positions: Literal["rotary", "sinusoidal", "none", "learnt", "buckets"] = "rotary"  # type: ignore[assignment]
    in_halves: bool = False
    """The two features of an angle lie half a vector apart, not side by side."""
    rope_theta: float = Field(10_000, gt=0)
    learnt_positions: int = Field(0, ge=0)
    first_position: int = Field(0, ge=0)
    buckets: int = Field(32, ge=4)
    bucket_distance: int = Field(128, ge=1)

    embedding_norm: bool = False
    padding_token: int | None = Field(None, ge=0)
    """Reading it gives its embedding no gradient."""
    token_types: int = Field(0, ge=0)

    tied: bool = True
    """The layer that scores tokens is the embedding."""
    output_scale: bool = False
    """Its input is divided by the root of the width."""

    head: Literal["words", "sequence", "tokens"] | None = None
    """What a model that writes nothing gives: scores of words for each token, or of labels for the whole or each."""
    head_activation: Activation | None = None
    """Of the head's hidden layer, if it has one."""
    labels: int = Field(0, ge=0)
    pooling: Literal["first", "query", "max", "gate", "mean"] = "first"  # type: ignore[assignment]

    @classmethod
    def of(cls, architecture: Architecture, **more: Any) -> Self:
        """An encoder or a decoder that has no layers counts as one layer."""
        values = architecture.model_dump(include=set(Architecture.model_fields))
        single = {
            "encoder_layers": int(architecture.encoder in ("tree", "plain")),
            "decoder_layers": int(architecture.decoder == "window"),
        }
        return cls.parse(single | values | more)

    @property
    def reads_text(self) -> bool:
        """Whether it has an encoder of tokens."""
        return bool(self.encoder_layers) and self.front == "tokens"

    @property
    def head_dim(self) -> int:
        return self.head_width or self.width // self.heads

    @property
    def width_unit(self) -> int:
        return 1 if self.head_width else super().width_unit
