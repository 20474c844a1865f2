"""The settings of the optimizer, the learning rate schedule and the batches."""

from typing import Literal

from pydantic import Field

from zhuyi.config.schema import Schema


class TrainingConfig(Schema, noun="setting"):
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
    precision: Literal["float32", "bfloat16"] = Field(
        "float32", description="Of the matrix products in training. The weights stay in float32."
    )
    static_shapes: bool = Field(False, description="Pad batches to a few shapes, so that steps run as CUDA graphs.")
