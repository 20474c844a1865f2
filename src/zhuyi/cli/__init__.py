"""The `zhuyi` command: how it starts, and how it ends."""

import contextlib
import functools
import gc
import io
import os
import signal
import sys
import time
import warnings
from typing import Any

from zhuyi.cli.allocator import keep_freed_memory
from zhuyi.console import say
from zhuyi.errors import InputError, InputWarning, LostProcessError, TrainingError, is_out_of_memory

_OUT_OF_MEMORY = "There is not enough memory. Try a smaller model, shorter texts or, on a GPU, --device cpu."


def main() -> None:
    started = time.monotonic() - time.process_time()  # Until now, the process has only been computing.
    _tune_process()
    status = run(sys.argv[1:], started)
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    if "torch" in sys.modules:  # Tearing it down takes most of a second, and saves nothing.
        os._exit(status)
    sys.exit(status)


@functools.cache
def commands() -> Any:
    import typer

    # Each adds its own commands, and --help lists them in this order.
    from zhuyi.cli import training, tasks, analysis, serving  # noqa: F401  # isort: skip
    from zhuyi.cli.app import Command, app

    for command in app.registered_commands:
        command.cls = Command
    return typer.main.get_command(app)


def run(arguments: list[str], started: float | None = None) -> int:
    """Do what the arguments say, and give the exit status."""
    try:
        with warnings.catch_warnings(action="always", category=InputWarning):
            warnings.showwarning = _show_warning
            commands()(arguments, prog_name="zhuyi", obj=started or time.monotonic())
    except SystemExit as ending:
        return int(ending.code or 0)
    except KeyboardInterrupt:
        return 130
    except (InputError, TrainingError, LostProcessError) as error:
        say(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except MemoryError as error:
        say(f"error: {str(error) or _OUT_OF_MEMORY}")
        return 1
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        say(f"error: {_OUT_OF_MEMORY}")
        return 1
    except OSError as error:
        say(f"error: {error.filename or 'Cannot write'}: {error.strerror or error}.")
        return 1
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"warning: {message}")


def _tune_process() -> None:
    """Settings of the whole process, which the command may change and the library may not."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(*gc.get_threshold()[:2], 200)  # Full collections take a sixth of the time to import torch.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch's large tensors then fault in 2 MB at a time.
    keep_freed_memory()
