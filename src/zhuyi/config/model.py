"""The configuration that a model is built from."""

import math
from typing import Any, Literal, Self

from pydantic import Field

from zhuyi.config.settings import BUILT_IN_SCORES, FRAMES_PER_POSITION, MEL_BANDS, PATCH_SIZE, Architecture, Settings

Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "tanh"]
SPECIAL_TOKENS = 3
"""The maximum number of special tokens in one input, as in `[CLS] a [SEP] b [SEP]`."""

_LLAMA3_TURNS = (1.0, 4.0)
_YARN_TURNS = (1.0, 32.0)


def yarn_magnitude(factor: float, slope: float = 1.0) -> float:
    """Return YaRN's factor for queries and keys, in a context that is stretched `factor` times."""
    return 1 + 0.1 * slope * math.log(factor)


class ModelConfig(Architecture):
    """An `Architecture`, with the further switches that pretrained families set.

    The defaults are those of zhuyi's own models. With 0 layers on a side, the model is encoder-only or decoder-only.
    """

    encoder_layers: int = Field(0, ge=0, le=1000)
    decoder_layers: int = Field(0, ge=0, le=1000)
    shared_vocabulary: bool = True
    token_dropout: float = 0.0

    front: Literal["tokens", "sound", "pixels", "features", "patches"] = "tokens"  # type: ignore[assignment]
    image_size: int = Field(64, ge=1, le=4096)
    patch_size: int = Field(PATCH_SIZE, ge=1)
    """The side of an image patch, in pixels."""
    bands: int = Field(MEL_BANDS, ge=1, le=512)
    """The number of mel bands."""
    frames: int = FRAMES_PER_POSITION
    """The number of spectrogram frames in one position of the encoder."""
    source_positions: int = Field(0, ge=0, le=100_000)
    """If not 0, every source is padded to this length and the padding is not masked, as in Whisper."""

    norm: Literal["layer", "rms"] = "layer"
    norm_epsilon: float = Field(1e-5, ge=0)
    norm_bias: bool = True
    """Whether LayerNorm has a bias."""
    norm_offset: bool = False
    """Whether the gain of RMSNorm is 1 plus its weight."""
    sandwich_norm: bool = False
    """Whether the outputs of self-attention and of the feed-forward network are normalised too."""
    first_block_norm: bool = True
    """False if the embeddings' norm takes the place of the first block's first."""
    head_width: int | None = Field(None, ge=1)
    attention_scale: float | None = Field(None, gt=0)
    """What multiplies the scores, if it does not follow from `score`."""
    full_attention_layers: tuple[int, ...] = ()
    """The layers to which `attention_window` does not apply."""
    query_rank: int | None = Field(None, ge=1)
    """In latent attention, the features that the queries are projected through."""
    rotary_width: int | None = Field(None, ge=2, multiple_of=2)
    """In latent attention, the features that a head has for RoPE, besides `head_width`. By default half as many."""
    qkv_bias: bool = False
    """Whether queries, keys and values have biases even without `bias`."""
    key_bias: bool = True
    """Whether the key projection has a bias where the other projections have one."""
    activation: Activation = "silu"  # type: ignore[assignment]

    positions: Literal["rotary", "sinusoidal", "none", "learnt", "alibi", "buckets"] = "rotary"  # type: ignore[assignment]
    in_halves: bool = False
    """Whether the two features of a RoPE or sinusoid pair lie half a vector apart, rather than interleaved."""
    rope_theta: float = Field(10_000, gt=0)
    """The base of the wavelengths of RoPE and of sinusoidal positions."""
    window_rope_theta: float | None = Field(None, gt=0)
    """The base in the layers with a sliding window, if they have their own. It is never scaled."""
    rope_context: int = Field(1, ge=1)
    """The context that `rope_scaling` stretches."""
    rope_turns: tuple[float, float] | None = None
    """A pair that turns less often than the first number in that context is slowed fully, and from the second not."""
    rope_attention_factor: float | None = Field(None, gt=0)
    """What multiplies the rotated features, if it does not follow from `rope_scaling`."""
    sinusoid_offset: int = Field(0, ge=0)
    """The position of the first token, for sinusoidal positions."""
    learnt_positions: int = Field(0, ge=0)
    """The number of rows in the table of learnt position embeddings."""
    first_position: int = Field(0, ge=0)
    """The row of that table for the first token."""
    buckets: int = Field(32, ge=4)
    """The number of buckets of T5's relative position bias."""
    bucket_distance: int = Field(128, ge=1)
    """The distance from which all positions share the last bucket."""

    embedding_norm: bool = False
    padding_token: int | None = Field(None, ge=0)
    """The embedding's `padding_idx`: a token whose lookup gives no gradient."""
    token_types: int = Field(0, ge=0)

    tied: bool = True
    """Whether the output layer shares its weights with the embedding."""
    output_scale: bool = False
    """Whether the input of the output layer is divided by sqrt(width), as in T5."""

    head: Literal["words", "sequence", "tokens"] | None = None
    """The head of an encoder-only model: masked language model, sequence classification or token classification."""
    head_activation: Activation | None = None
    """The activation of the head's hidden layer, or None for a head without one."""
    head_bias: bool = True
    """Whether that hidden layer has a bias."""
    head_norm: bool = False
    """Whether a norm follows it in every head, and not only in that of a masked language model."""
    labels: int = Field(0, ge=0)
    pooling: Literal["first", "summary", "query", "max", "gate", "mean"] = "first"  # type: ignore[assignment]
    """`summary` is the mean of all states, and `mean` that of the words, without the special tokens."""

    @classmethod
    def of(cls, architecture: Architecture, **overrides: Any) -> Self:
        """Make the configuration of an architecture. An encoder or decoder with no depth to set counts as one layer."""
        values = architecture.model_dump(include=set(Architecture.model_fields))
        values.setdefault("encoder_layers", 1 if architecture.encoder in ("tree", "plain") else 0)
        values.setdefault("decoder_layers", 1 if architecture.decoder == "window" else 0)
        return cls.parse(values | overrides)

    @classmethod
    def from_scratch(cls, settings: Settings, head: str | None, labels: int) -> Self:
        """Make the configuration of a model that zhuyi trains. An encoder-only one needs its `TaskSpec`'s `head`."""
        overrides: dict[str, Any] = {"labels": labels, "learnt_positions": settings.max_length + SPECIAL_TOKENS}
        if settings.rope_factor:
            overrides["rope_context"] = math.ceil(settings.max_length / settings.rope_factor)
        if head is not None:
            overrides["head"] = "tokens" if settings.encoder == "tree" else head  # Each node of a tree has a label.
        if head == "words":
            overrides["head_activation"] = "gelu"
        return cls.of(settings, **overrides)

    @property
    def reads_text(self) -> bool:
        """Whether the model has an encoder whose input is tokens."""
        return bool(self.encoder_layers) and self.front == "tokens"

    @property
    def cross_attention_layers(self) -> int:
        """How many attentions the decoder has to the source. A recurrent one has at most one."""
        if not self.encoder_layers or not self.attends:
            return 0
        return self.decoder_layers if self.decoder == "transformer" else 1

    @property
    def head_dim(self) -> int:
        return self.head_width or self.width // self.heads

    @property
    def has_static_steps(self) -> bool:
        """Whether a CUDA graph can decode: the cache is a plain one, and no plugin's code runs."""
        return not (self.attention_window or self.latent_rank) and self.score in BUILT_IN_SCORES

    @property
    def rotary_dim(self) -> int:
        """The number of a head's features that RoPE rotates."""
        if self.positions != "rotary":
            return 0
        if not self.latent_rank:
            return self.head_dim
        return self.rotary_width or 2 * math.ceil(self.head_dim / 4)

    @property
    def rope_ramp(self) -> tuple[float, float]:
        """Where scaling passes from one kind of pair to the other: for Llama 3 in turns, and for YaRN in indices."""
        if self.rope_scaling != "yarn":
            return self.rope_turns or _LLAMA3_TURNS
        slow, fast = (
            self.rotary_dim / 2 * math.log(self.rope_context / (turns * math.tau), self.rope_theta)
            for turns in self.rope_turns or _YARN_TURNS
        )
        first, last = max(math.floor(fast), 0), min(math.ceil(slow), self.rotary_dim - 1)
        return first, last if last != first else last + 0.001

    @property
    def rope_magnitude(self) -> float:
        """What multiplies rotated queries and keys. YaRN sharpens the softmax, which has more keys to weigh."""
        default = yarn_magnitude(self.rope_factor or 1) if self.rope_scaling == "yarn" else 1.0
        return self.rope_attention_factor or default

    def self_attention_options(self, layer: int) -> dict[str, Any]:
        """Return the keyword arguments of `Attention` that apply only to a layer's self-attention."""
        options = {"window": None if layer in self.full_attention_layers else self.attention_window}
        if self.latent_rank:
            options.update(latent_rank=self.latent_rank, rotary_width=self.rotary_dim, query_rank=self.query_rank)
        return options

    @property
    def width_unit(self) -> int:
        return 1 if self.head_width else super().width_unit
