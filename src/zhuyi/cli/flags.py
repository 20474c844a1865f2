"""Flags from option classes, so that an option has one name, default and description everywhere."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import typer
from pydantic.fields import FieldInfo

from zhuyi.config.schema import Schema, choices_of, flag

Command = TypeVar("Command", bound=Callable[..., None])
_REPEATED = {"valid": "FILE", "reference": "FILE", "data": "FILE", "set": "KEY=VALUE", "limit": "NAME=VALUE"}
_REPEATED |= {"ablate": "KIND:LAYER:HEAD", "test": "FILE", "stop": "TEXT"}
_METAVARS = _REPEATED | {"time": "TIME", "save_every": "TIME", "out": "PATH", "columns": "A,B"}
_METAVARS |= {"base": "MODEL", "lora": "RANK", "media": "DIR"}
_METAVARS |= {"host": "ADDRESS", "api_key": "KEY", "allow_origin": "ORIGIN"}
_METAVARS |= dict.fromkeys(["target", "prompt", "system", "pair", "context"], "TEXT")
_METAVARS |= dict.fromkeys(["config", "gold", "plot", "similarity", "export"], "FILE")
_METAVARS |= dict.fromkeys(["layers", "heads", "arithmetic"], "N,N-N")


def with_flags(
    *schemas: type[Schema], only: Iterable[str] = (), without: Iterable[str] = ()
) -> Callable[[Command], Command]:
    """Give a command that takes `**options` a flag for each field. One not given arrives as None."""
    fields = {
        name: field
        for schema in schemas
        for name, field in _own_first(schema)
        if name in (only or [name]) and name not in without
    }

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        written = [p for p in signature.parameters.values() if p.kind is not inspect.Parameter.VAR_KEYWORD]
        parameters = written + [_parameter(name, field) for name, field in fields.items()]
        return _signed(command, parameters)

    return decorate


def with_parameters(model: Callable[..., None], command: Command) -> Command:
    """Give a command that takes `**options` the parameters of `model`, before its own."""
    return _signed(
        command, [p for function in (model, command) for p in inspect.signature(function).parameters.values()]
    )


def _signed(command: Command, parameters: list[inspect.Parameter]) -> Command:
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _own_first(schema: type[Schema]) -> list[tuple[str, FieldInfo]]:
    """Fields with the most particular first, since inherited ones are the least used."""
    names = (name for base in schema.__mro__ for name in inspect.get_annotations(base))
    return [(name, schema.model_fields[name]) for name in dict.fromkeys(names) if name in schema.model_fields]


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    """Values stay text here. The option class converts and checks them, as it does for Python."""
    repeats = name in _REPEATED or field.annotation == list[str]
    kind: object = bool | None if field.annotation is bool else list[str] | None if repeats else str | None
    names = [f"{flag(name)}/--no-{name}" if field.default is True else flag(name)]
    metavar = None if field.annotation is bool else _METAVARS.get(name, _metavar(field))
    note = f"  [default: {field.default}]" if type(field.default) in (str, int, float) else ""
    default = ... if field.is_required() else None
    option = typer.Option(
        default,
        *["-o"] * (name == "out"),
        *names,
        help=f"{field.description}{note}",
        metavar=metavar,
        show_default=False,
    )
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind)


def _metavar(field: FieldInfo) -> str:
    if choices := choices_of(field.annotation):
        return "|".join(choices)
    return "N" if any(kind in str(field.annotation) for kind in ("int", "float")) else "NAME"


def take(options: dict[str, Any], *schemas: type[Schema]) -> dict[str, Any]:
    """Those of a command's options that were given and belong to the `schemas`."""
    names = {name for schema in schemas for name in schema.model_fields}
    given = {name: value for name, value in options.items() if name in names and value not in (None, [])}
    return given | ({"stop": list(map(_unescaped, given["stop"]))} if "stop" in given else {})


def _unescaped(text: str) -> str:
    """A line break is hard to type in a shell."""
    return re.sub(r"\\([nt\\])", lambda match: {"n": "\n", "t": "\t", "\\": "\\"}[match[1]], text)
