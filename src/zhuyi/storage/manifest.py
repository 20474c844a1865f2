"""`zhuyi.json`: what a model is, and how it came to be."""

import json
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from zhuyi.config.finetune import FinetuneConfig
from zhuyi.config.schema import Schema
from zhuyi.config.settings import Settings
from zhuyi.errors import InputError
from zhuyi.storage.atomic import retry_in_use
from zhuyi.storage.cache import ENTRY_NAME
from zhuyi.storage.tensors import damaged
from zhuyi.version import __version__

FORMAT_VERSION = 2
Record = TypeVar("Record", bound=BaseModel)


class Versioned(Schema):
    format_version: int = FORMAT_VERSION


class SourceProfile(Schema):
    """What the training sources were like, to tell when an input is not."""

    alphabet: str
    longest: int = Field(ge=1)
    """In tokens."""
    tokens_per_char: float = Field(gt=0)
    length_ratio: float = Field(gt=0, le=1000)
    """Target tokens for each source token."""

    def __or__(self, other: Self) -> Self:
        """Of a model that has learnt from both."""
        widest = {name: max(value, getattr(other, name)) for name, value in self}
        return self.parse(widest | {"alphabet": "".join(sorted({*self.alphabet, *other.alphabet}))})


class AlignmentChoice(Schema):
    """The cross-attention that aligns words best."""

    layer: int = Field(ge=0)
    step: Literal["writes", "reads"]
    """A target token is written by one step of the decoder, and read by the next."""

    @property
    def first_row(self) -> int:
        """The row of cross-attention that stands for the first target token."""
        return int(self.step == "reads")


class Manifest(Versioned):
    zhuyi_version: str = __version__
    task: Literal[
        "translate", "summarize", "chat", "generate", "fill", "classify", "tag", "answer", "caption", "transcribe"
    ]
    arch: str
    tokens: str
    seed: int
    source_lang: str | None = None
    target_lang: str | None = None
    settings: Settings | None = None
    """How it was made, unless it is of a pretrained family."""
    tuning: FinetuneConfig | None = None
    base: dict[str, Any] | None = None
    """These two, if it was fine-tuned: how, and the `name` and validation scores of what it began as."""
    tokenizers: dict[str, str]
    """The SHA-256 digests of their files; of a pretrained family also those of its configs."""
    source_profile: SourceProfile | None = None
    placeholders: bool | None = None
    """True of a translator that was trained on masked text. None of format 1 was."""
    labels: list[str] | None = None
    """Of a classifier or tagger of zhuyi's own."""
    alignment: AlignmentChoice | None = None
    """Chosen with each validation."""
    conditions: dict[str, str] | None = None
    """What `compare` trained it with, unless it has been trained further since."""
    data_id: str | None = Field(None, pattern=ENTRY_NAME)
    """The name of its data's entry in the cache. A folder of format 1 holds the data itself."""
    training: dict[str, Any] = Field(default_factory=dict)
    """The size of the data, and how long the run has been."""
    scores: dict[str, Any] = Field(default_factory=dict)
    """Validation of the saved weights; empty before the first."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (self.settings or self.tuning) or bool(self.settings) != bool(self.source_profile):
            raise ValueError("it lacks its settings or its source_profile")
        return self

    def dump(self) -> dict[str, Any]:
        """Without the parts that a model of its kind lacks."""
        parts = ("settings", "tuning", "base", "source_profile", "placeholders", "labels", "data_id")
        return self.model_dump(exclude={name for name in parts if getattr(self, name) is None})

    @property
    def training_config(self) -> Settings | FinetuneConfig:
        """The settings of its own run."""
        training_config = self.tuning or self.settings
        assert training_config is not None
        return training_config

    @property
    def languages(self) -> tuple[str | None, str | None]:
        return self.source_lang, self.target_lang


def read_record(path: Path, kind: type[Record]) -> Record:
    try:
        values = json.loads(retry_in_use(path.read_bytes))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
    return parse_record(values, path, kind)


def parse_record(values: Any, path: Path, kind: type[Record], newest: int = FORMAT_VERSION) -> Record:
    version = values.get("format_version") if isinstance(values, dict) else None
    if not isinstance(version, int) or version < 1:
        raise damaged(path, "it has no format version")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, from a newer zhuyi. "
            f"This one ({__version__}) reads up to version {newest}: upgrade it."
        )
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def to_json(values: Any) -> str:
    # A file name that is not UTF-8 has lone surrogates, which only an escape can carry.
    return json.dumps(values, ensure_ascii=False, indent=2).encode(errors="backslashreplace").decode() + "\n"
