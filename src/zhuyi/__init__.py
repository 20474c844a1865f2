"""zhuyi (注意, "attention"): train, run and inspect attention-based sequence models."""

from typing import TYPE_CHECKING, Any

from zhuyi.errors import InputError, InputWarning, TrainingError
from zhuyi.version import __version__

if TYPE_CHECKING:
    from zhuyi.api import Model, compare, load, resume, serve, train
    from zhuyi.views.trace import Trace

__all__ = [
    "InputError",
    "InputWarning",
    "Model",
    "Trace",
    "TrainingError",
    "__version__",
    "compare",
    "load",
    "resume",
    "serve",
    "train",
]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, so the API is imported on first use.
    if name in __all__:
        from zhuyi import api

        return getattr(api, name)
    raise AttributeError(f"module 'zhuyi' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
