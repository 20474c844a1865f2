"""The settings of the optimizer, the learning rate schedule and the batches."""

from typing import Literal

from pydantic import Field

from zhuyi.config.schema import Schema


class TrainingConfig(Schema, noun="setting"):
    """The hyperparameters that the trainer reads.

    Those that the user does not set are chosen in this package: by `learning_rate.py`, `autosize.py` and `finetune.py`.
    """

    optimizer: Literal["muon", "adam"] = Field(
        description="`muon` for Muon on the matrices and AdamW on the rest, or `adam` for AdamW on all."
    )
    learning_rate: float = Field(gt=0, description="Peak learning rate of AdamW.")
    muon_rate: float = Field(gt=0, description="Peak learning rate of Muon.")
    weight_decay: float = Field(ge=0, description="Decoupled weight decay of the matrices.")
    embedding_decay: float = Field(ge=0, description="Decoupled weight decay of the embeddings.")
    schedule: Literal["linear", "inverse_sqrt"] = Field(
        description="Learning rate after the warm-up: constant and then `linear` decay to zero, or `inverse_sqrt`."
    )
    warmup: int = Field(ge=0, description="Warm-up steps of the learning rate.")
    label_smoothing: float = Field(ge=0, lt=1, description="Label smoothing of the cross-entropy loss.")
    clip: float = Field(ge=0, description="Gradient clipping: the maximum norm, or 0 for none.")
    batch_tokens: int = Field(ge=1, description="Batch size in tokens: the mean of source and target, with padding.")
    micro_batches: int = Field(ge=1, description="Gradient accumulation steps. More of them take less memory.")
    precision: Literal["float32", "bfloat16"] = Field(
        "float32", description="`bfloat16` for mixed precision training. The weights stay in float32."
    )
    static_shapes: bool = Field(False, description="Pad batches to a few shapes, so that steps run as CUDA graphs.")
