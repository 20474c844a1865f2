"""What zhuyi raises and warns, and help with wording it."""

import contextlib
import difflib
import errno
import importlib
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import ModuleType

_EXTRAS = {"xlsx": "openpyxl defusedxml", "parquet": "pyarrow", "image": "pillow", "audio": "soundfile soxr jiwer"}
_EXTRAS |= {"ctranslate2": "ctranslate2", "serve": "fastapi uvicorn python-multipart"}
_held: ContextVar[list[str] | None] = ContextVar("held", default=None)


class InputError(ValueError):
    """The caller's files, text or options are wrong. The message says where, and what to do."""


class InputWarning(UserWarning):
    """The work goes on, but something in the input deserves a look."""


class TrainingError(RuntimeError):
    """Training could not go on. The best model and the last checkpoint are left as they were."""


class LostProcessError(RuntimeError):
    """One of a distributed run is gone."""


def is_out_of_memory(error: Exception) -> bool:
    """Whether the error is a failed allocation, on any device. PyTorch on MPS and on the CPU tells only in words."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    return any(words in str(error) for words in ("out of memory", "allocate memory", "not enough memory"))


def warn(message: str) -> None:
    if (held := _held.get()) is None:
        warnings.warn(message, InputWarning, stacklevel=2)
    else:
        held.append(message)


@contextlib.contextmanager
def held_warnings() -> Iterator[list[str]]:
    """Those of the block go into the list instead. Other threads keep theirs."""
    token = _held.set(held := list[str]())
    try:
        yield held
    finally:
        _held.reset(token)


def require(module: str, extra: str, work: str) -> ModuleType:
    """A module that comes with an `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"{work} needs the '{extra}' extra. Install it with: pip install {_EXTRAS[extra]}") from None


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word, list(choices), n=1)), None)


def unknown_choice(kind: str, word: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the one most likely meant."""
    names = list(choices)
    match = did_you_mean(str(word), names)
    hint = f"Did you mean {match!r}?" if match else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} {word!r}. {hint}")


def pluralize(number: int, noun: str) -> str:
    """As in "1 line" and "1,000 lines"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
