"""How a model writes, unless a call says otherwise."""

from typing import Any, Self

from pydantic import Field

from zhuyi.config.options import DecodingOptions
from zhuyi.config.settings import RankingConfig


class GenerationConfig(RankingConfig):
    prompt: str = ""
    """It stands before each input."""
    start: int | None = Field(None, ge=0)
    """What a decoder reads first, if it has an encoder or no prompt."""
    ends: tuple[int, ...] = ()
    first: int | None = Field(None, ge=0)
    """A token that it must write first."""
    last: int | None = Field(None, ge=0)
    """One that it must write at the length limit."""
    banned: tuple[int, ...] = ()
    banned_first: tuple[int, ...] = ()
    renormalise: bool = False
    """What the rules take from some tokens goes to the others."""

    beam: int = Field(1, ge=1)
    early_stopping: bool = False
    """Search ends with the first full beam of ended hypotheses."""
    ended_first: bool = False
    """A hypothesis that the length limit cuts off never takes the place of one that has ended."""
    min_tokens: int = Field(0, ge=0)
    max_tokens: int | None = Field(None, ge=1)
    length_ratio: float = Field(1.0, gt=0)
    """With no `max_tokens`, the limit follows from this usual length of output for each token of input."""
    no_repeat: int = Field(0, ge=0)
    repetition_penalty: float = Field(1.0, gt=0)

    sampling: bool = False
    temperature: float = Field(1.0, ge=0)
    top_k: int | None = Field(None, ge=1)
    top_p: float | None = Field(None, gt=0, le=1)

    alignment_heads: tuple[tuple[int, int], ...] = ()
    """The layer and number of each head of cross-attention that is known to move along a recording."""

    unsupported: tuple[str, ...] = ()
    """A checkpoint's settings that zhuyi does not implement. It then refuses to write."""

    def as_options(self) -> dict[str, Any]:
        """Those that a call can change, where they have an effect."""
        names = {"prompt", *DecodingOptions.model_fields} - (
            set() if self.sampling else {"temperature", "top_k", "top_p"}
        )
        return {"beam": self.beam} | self.model_dump(include=names, exclude_defaults=True)

    def changed_by(self, options: DecodingOptions) -> Self:
        names = set(GenerationConfig.model_fields) - {"prompt"}
        changes = options.model_dump(include=names, exclude_none=True)
        changes["sampling"] = options.sampling or (self.sampling and options.beam is None)
        changes["beam"] = options.beam or max(self.beam, options.results)
        return self.model_copy(update=changes)
