"""What a family's table consists of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Config = Mapping[str, Any]
ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "silu": "silu", "swish": "silu"}
ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh")


class Unsupported(Exception):
    """Its argument is the key of a config whose value zhuyi does not implement."""


class Stored(NamedTuple):
    """Where a module's weight and bias, or one parameter, lies in the checkpoint."""

    name: str
    transposed: bool = False
    third: int | None = None
    """Which third of the outputs, where queries, keys and values are stored as one."""
    row: bool = False
    """It is stored with a first axis of length 1."""


Names = Mapping[str, str | Stored]
"""By zhuyi's name. On both sides `#` is a layer's number and `@` "encoder" or "decoder". `~` is the prefix."""


@dataclass(frozen=True)
class Variant:
    """A family's body with one kind of head."""

    tasks: tuple[str, ...]
    model_config: Config = field(default_factory=dict)
    names: Names = field(default_factory=dict)


@dataclass(frozen=True)
class Family:
    title: str
    stem: str
    """How the names of its classes in transformers begin."""
    prefix: str
    """Before the names of the body's tensors, unless it was saved with no head."""
    defaults: Config
    """For the keys that a config leaves out."""
    fixed: Config
    """Keys that must have these values if they are there."""
    model_config: Callable[[Config], Config]
    names: Callable[[Config], Names]
    variants: Mapping[str, Variant]
    """By the end of the class's name in `architectures`."""
    context: Callable[[Config], int] = lambda config: config["max_position_embeddings"]
    tokenizer_files: tuple[str, ...] = ("tokenizer.json", "vocab.txt", "vocab.json")
    """The first of these that is there tells what kind of tokenizer it has. With none, it knows no text."""
    idle: str = "(?!)"
    """A pattern for the tensors that have no part in any result."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """Further names under which a tensor may be stored."""
    stale_output: bool = False
    """A tied model may store an output matrix that was never trained, and that is to be ignored."""


def activation(config: Config, key: str) -> str:
    if config[key] not in ACTIVATIONS:
        raise Unsupported(key)
    return ACTIVATIONS[config[key]]


def renamed(config: Config, **keys: str) -> dict[str, Any]:
    return {ours: config[theirs] for ours, theirs in keys.items()}


def under(ours: str, theirs: str, names: Names) -> dict[str, str | Stored]:
    """The names, within a module of each side."""
    return {
        f"{ours}.{name}": f"{theirs}.{it}" if isinstance(it, str) else it._replace(name=f"{theirs}.{it.name}")
        for name, it in names.items()
    }


def projections(ours: str, theirs: str, names: str) -> dict[str, str | Stored]:
    """Of an attention: the names of those for query, key, value and output, in that order."""
    return under(ours, theirs, dict(zip(("query", "key", "value", "output"), names.split(), strict=True)))
