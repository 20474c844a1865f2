"""The base of all option classes: checked on entry, with errors that a user can act on."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from zhuyi.errors import InputError, unknown_choice


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    noun: ClassVar[str] = "option"

    def __init_subclass__(cls, noun: str | None = None, **others: Any) -> None:
        super().__init_subclass__(**others)
        cls.noun = noun or cls.noun

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Like the constructor, but raises `InputError`, and None stands for the default."""
        cls.check_names(values)
        try:
            return cls.model_validate({name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            raise cls.explain(error) from None

    @classmethod
    def parse_some(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Check and convert a few values, each by itself."""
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

    @classmethod
    def check_names(cls, values: Mapping[str, Any]) -> None:
        for name in values:
            if name not in cls.model_fields:
                raise unknown_choice(cls.noun, name, cls.model_fields)

    @classmethod
    def explain(cls, error: ValidationError, name: str | None = None) -> InputError:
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
        return InputError(f"{label} cannot be {first['input']!r}: {first['msg'][0].lower()}{first['msg'][1:]}.")


def choices_of(annotation: object) -> list[str]:
    """The values of a `Literal`, or of an optional one."""
    parts = (annotation, *get_args(annotation))
    return [str(value) for part in parts if get_origin(part) is Literal for value in get_args(part)]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


_UNITS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_UNITS |= {"d": 86400, "day": 86400}
_AMOUNT = r"(\d+\.?\d*|\.\d+)\s*([a-z]+)\s*"


def parse_duration(value: object) -> object:
    """Seconds from text such as "90s", "5m" or "1h30m". A number from Python is seconds already."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    parts = re.findall(_AMOUNT, text) if re.fullmatch(f"(?:{_AMOUNT})+", text) else []
    units = [unit.removesuffix("s") if len(unit) > 2 else unit for _, unit in parts]
    if not parts or not all(unit in _UNITS for unit in units):
        raise InputError(f"Cannot read {value!r} as a time. Give a unit, as in 90s, 5m, 1h30m or 2d.")
    return sum(float(amount) * _UNITS[unit] for (amount, _), unit in zip(parts, units, strict=True))


def format_duration(seconds: float) -> str:
    hours, rest = divmod(round(seconds), 3600)
    parts = zip((hours, *divmod(rest, 60)), "hms", strict=True)
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount) or "0s"


def parse_assignments(value: object) -> object:
    """A dictionary from `["key=value", ...]`. One from Python passes as it is."""
    value = [value] if isinstance(value, str) else value
    if not isinstance(value, list | tuple):
        return value
    for item in value:
        if not isinstance(item, str) or "=" not in item:
            raise InputError(f"Cannot read {item!r}: write KEY=VALUE.")
    return {key.strip(): text.strip() for key, _, text in (item.partition("=") for item in value)}


Duration = Annotated[float, BeforeValidator(parse_duration)]
Assignments = Annotated[dict[str, Any], BeforeValidator(parse_assignments)]
