"""The manifest `zhuyi.json`, which describes a model and its training, and the parsing of versioned JSON files."""

import json
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from zhuyi.config.finetune import FinetuneConfig
from zhuyi.config.schema import Schema
from zhuyi.config.settings import Settings
from zhuyi.config.tasks import TASKS
from zhuyi.errors import InputError
from zhuyi.storage.atomic import retry_in_use
from zhuyi.storage.cache import ENTRY_NAME
from zhuyi.storage.tensors import damaged
from zhuyi.version import __version__

FORMAT_VERSION = 2
Record = TypeVar("Record", bound=BaseModel)


_OPTIONAL_FIELDS = (
    "settings",
    "tuning",
    "base",
    "source_profile",
    "placeholders",
    "labels",
    "calibration",
    "score_sample",
    "data_id",
)


class _UnregisteredTaskError(ValueError):
    """A manifest names a task that this process does not know. The file itself may be sound."""


class Versioned(Schema):
    """Base class of the records that are saved with a format version."""

    format_version: int = FORMAT_VERSION


class SourceProfile(Schema):
    """Statistics of the training sources, to detect an input that is unlike them."""

    alphabet: str
    longest: int = Field(ge=1)
    """The length of the longest source, in tokens."""
    tokens_per_char: float = Field(gt=0)
    length_ratio: float = Field(gt=0, le=1000)
    """Target tokens for each source token."""

    def __or__(self, other: Self) -> Self:
        """Merge the profiles of two training sets, for a model that was trained on both."""
        merged = {name: max(value, getattr(other, name)) for name, value in self}
        merged["alphabet"] = "".join(sorted({*self.alphabet, *other.alphabet}))
        return self.parse(merged)


class AlignmentChoice(Schema):
    """The cross-attention layer and decoder step that give the best word alignment."""

    layer: int = Field(ge=0)
    step: Literal["writes", "reads"]
    """Whether a target token is aligned at the step that outputs it ("writes") or has it as input ("reads")."""

    @property
    def first_row(self) -> int:
        """The row of cross-attention that stands for the first target token."""
        return 1 if self.step == "reads" else 0


class Calibration(Schema):
    """The weights from which `tasks/translate/confidence.py` computes a translation's confidence."""

    bias: float = Field(allow_inf_nan=False)
    log_probability: float = Field(ge=0, allow_inf_nan=False)
    shortfall: float = Field(ge=0, allow_inf_nan=False)
    length_ratio: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The usual `length_ratio` of a record, from which the shortfall counts. None if it is not known."""


class ScoreSample(Schema):
    """What a plugin's score function gave in training for fixed inputs of these sizes, by which to recognize it."""

    head_width: int = Field(ge=1, le=2**16)
    heads: int = Field(ge=1, le=2**12)
    length: int = Field(ge=1, le=2**10)
    values: list[float]


class Manifest(Versioned):
    """The content of `zhuyi.json`."""

    zhuyi_version: str = __version__
    task: str
    arch: str
    tokens: str
    seed: int
    source_lang: str | None = None
    target_lang: str | None = None
    settings: Settings | None = None
    """The settings of training from scratch. None for a model of a pretrained family."""
    tuning: FinetuneConfig | None = None
    """The settings of fine-tuning, if it was fine-tuned."""
    base: dict[str, Any] | None = None
    """If it was fine-tuned: the base's `name`, scores and `calibration`, and the new `prompt` and `target` language."""
    tokenizers: dict[str, str]
    """The SHA-256 digest of each tokenizer file and, for a pretrained family, of each config file."""
    source_profile: SourceProfile | None = None
    placeholders: bool | None = None
    """Whether a translation model was trained on text with placeholders. No model of format 1 was."""
    labels: list[str] | None = None
    """The class names of a classifier or tagger with one of zhuyi's own architectures."""
    alignment: AlignmentChoice | None = None
    """The attention that aligns words, which is chosen again at each validation."""
    calibration: Calibration | None = None
    """How a translation model's confidence is computed, which is fitted again at each validation."""
    score_sample: ScoreSample | None = None
    conditions: dict[str, str] | None = None
    """The conditions that `compare` trained it under. None if it has been trained further since."""
    data_id: str | None = Field(None, pattern=ENTRY_NAME)
    """The name of its data's entry in the cache. A folder of format 1 holds the data itself."""
    training: dict[str, Any] = Field(default_factory=dict)
    """The size of the data, and how long the run has been."""
    scores: dict[str, Any] = Field(default_factory=dict)
    """The validation scores of the saved weights. Empty before the first validation."""

    @field_validator("task")
    @classmethod
    def _is_registered(cls, task: str) -> str:
        if task not in TASKS:
            raise _UnregisteredTaskError(
                f"is of the task {task!r}, which is not registered. Call register_task first if the task is from "
                "another package, or upgrade zhuyi."
            )
        return task

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if not (self.settings or self.tuning) or bool(self.settings) != bool(self.source_profile):
            raise ValueError("it lacks its settings or its source_profile")
        return self

    def dump(self) -> dict[str, Any]:
        """Convert to a dictionary for JSON, without the optional fields that do not apply to this model."""
        return self.model_dump(exclude={name for name in _OPTIONAL_FIELDS if getattr(self, name) is None})

    @property
    def has_naive_bayes(self) -> bool:
        """Whether training adds naive Bayes to a classifier. With characters for tokens, that gains nothing."""
        settings = self.settings
        if settings is None or not settings.naive_bayes or self.tokens == "characters":
            return False
        return settings.unused_settings().keys().isdisjoint(["phrases", "naive_bayes"])

    @property
    def is_from_scratch(self) -> bool:
        """Whether zhuyi trained the model from scratch, even if it was fine-tuned later."""
        return self.settings is not None

    @property
    def training_config(self) -> Settings | FinetuneConfig:
        """The settings of the run that made this model: those of fine-tuning, if there was any."""
        training_config = self.tuning or self.settings
        assert training_config is not None
        return training_config

    @property
    def languages(self) -> tuple[str | None, str | None]:
        return self.source_lang, self.target_lang


def read_record(path: Path, kind: type[Record]) -> Record:
    """Read a versioned JSON file, and validate it as the model class `kind`."""
    try:
        values = json.loads(retry_in_use(path.read_bytes))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
    return parse_record(values, path, kind)


def parse_record(values: Any, path: Path, kind: type[Record], newest: int = FORMAT_VERSION) -> Record:
    """Validate JSON values from `path` as the model class `kind`. A format version above `newest` is an error."""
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
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, _UnregisteredTaskError):
            raise InputError(f"{path} {cause}") from None
        field = ".".join(map(str, first["loc"]))
        raise damaged(path, f"{field}: {first['msg']}") from None


def to_json(values: Any) -> str:
    """Format values as indented JSON, with a final newline."""
    text = json.dumps(values, ensure_ascii=False, indent=2)
    # A file name that is not UTF-8 has lone surrogates, which only an escape can carry.
    return text.encode(errors="backslashreplace").decode() + "\n"
