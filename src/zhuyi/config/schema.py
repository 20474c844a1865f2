"""The base of all option classes: checked on entry, with errors that a user can act on."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from zhuyi.errors import InputError, unknown_choice


class Schema(BaseModel):
    """A frozen pydantic model whose validation errors become `InputError`s."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    noun: ClassVar[str] = "option"
    """What error messages call a field. A subclass sets it as in `class Limits(Schema, noun="limit")`."""

    def __init_subclass__(cls, noun: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.noun = noun or cls.noun

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values` into an instance, or raise `InputError`. A value of None stands for the default."""
        cls.check_names(values)
        try:
            return cls.model_validate({name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            raise cls.explain(error) from None

    @classmethod
    def parse_some(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Validate and convert some of the fields, each by itself, without requiring the others."""
        cls.check_names(values)
        checked = {}
        for name, value in values.items():
            field = cls.model_fields[name]
            annotation: Any = Annotated[field.annotation, field]
            try:
                checked[name] = TypeAdapter(annotation, config={"allow_inf_nan": False}).validate_python(value)
            except ValidationError as error:
                raise cls.explain(error, name) from None
        return checked

    @classmethod
    def check_names(cls, values: Mapping[str, Any]) -> None:
        """Raise `InputError`, with the nearest valid name, if a key is not a field."""
        for name in values:
            if name not in cls.model_fields:
                raise unknown_choice(cls.noun, name, cls.model_fields)

    @classmethod
    def explain(cls, error: ValidationError, name: str | None = None) -> InputError:
        """Turn the first of pydantic's errors into a message. `name` is the field, if the error does not give it."""
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, InputError):
            return cause
        name = name or str(first["loc"][0])
        label = flag(name) if cls.noun == "option" else name
        annotation = cls.model_fields[name].annotation
        if first["type"] == "missing":
            return InputError(f"The {cls.noun} {label} is required.")
        if choices := choices_of(annotation):
            return unknown_choice(label, first["input"], choices)
        reason = first["msg"][0].lower() + first["msg"][1:]
        return InputError(f"{label} cannot be {first['input']!r}: {reason}.")


def choices_of(annotation: object) -> list[str]:
    """Return the values of a `Literal` or an optional `Literal`, and none for any other type."""
    parts = (annotation, *get_args(annotation))
    return [str(value) for part in parts if get_origin(part) is Literal for value in get_args(part)]


def flag(name: str) -> str:
    """Return the command-line flag of an option, such as `--max-tokens` for `max_tokens`."""
    return "--" + name.replace("_", "-")


_SECONDS_PER_UNIT = (
    dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1)
    | dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60)
    | dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600)
    | dict.fromkeys(["d", "day", "days"], 86400)
)
_AMOUNT_AND_UNIT = r"(\d+\.?\d*|\.\d+)\s*([a-z]+)\s*"


def parse_duration(value: object) -> object:
    """Convert text such as "90s", "5m" or "1h30m" to seconds. A number from Python is in seconds already."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    parts = re.findall(_AMOUNT_AND_UNIT, text)
    is_well_formed = re.fullmatch(f"(?:{_AMOUNT_AND_UNIT})+", text)
    if not is_well_formed or any(unit not in _SECONDS_PER_UNIT for _, unit in parts):
        raise InputError(f"Cannot read {value!r} as a time. Give a unit, as in 90s, 5m, 1h30m or 2d.")
    return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in parts)


def format_duration(seconds: float) -> str:
    """Format a time as in "1h30m", to the nearest second."""
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    amounts = {"h": hours, "m": minutes, "s": whole_seconds}
    return "".join(f"{amount}{unit}" for unit, amount in amounts.items() if amount) or "0s"


def parse_assignments(value: object) -> object:
    """Convert `"key=value"`, or a list of such strings, to a dictionary. Any other value is returned as it is."""
    if isinstance(value, str):
        value = [value]
    if not isinstance(value, list | tuple):
        return value
    assignments = {}
    for item in value:
        if not isinstance(item, str) or "=" not in item:
            raise InputError(f"Cannot read {item!r}: write KEY=VALUE.")
        key, _, text = item.partition("=")
        assignments[key.strip()] = text.strip()
    return assignments


Duration = Annotated[float, BeforeValidator(parse_duration)]
Assignments = Annotated[dict[str, Any], BeforeValidator(parse_assignments)]
