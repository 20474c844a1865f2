"""The `zhuyi` command: its entry point, and how errors become messages and exit statuses."""

import contextlib
import gc
import io
import os
import signal
import sys
import time
import warnings
from typing import Any

from zhuyi.console import say
from zhuyi.errors import InputError, InputWarning, LostProcessError, TrainingError, is_out_of_memory
from zhuyi.runtime.allocator import keep_freed_memory

_EXIT_FAILURE = 1
_EXIT_BAD_INPUT = 2
_EXIT_INTERRUPTED = 128 + signal.SIGINT
_FULL_GC_THRESHOLD = 200  # At Python's default, full garbage collections take a sixth of the time to import torch.
_OUT_OF_MEMORY = "There is not enough memory. Try a smaller model, shorter texts or, on a GPU, --device cpu."


def main() -> None:
    """Run the command that `sys.argv` names, and exit."""
    started = time.monotonic() - time.process_time()  # Until now, the process has only been computing.
    _configure_process()
    status = run(sys.argv[1:], started)
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    if "torch" in sys.modules:  # Tearing it down takes most of a second, and saves nothing.
        os._exit(status)
    sys.exit(status)


def commands() -> Any:
    """Return the Click group of all commands, with one for each task that is registered by now."""
    from zhuyi.cli.app import command_group

    return command_group()


def run(arguments: list[str], started: float | None = None) -> int:
    """Run a command line, and return its exit status. A time budget counts from `started`."""
    try:
        with warnings.catch_warnings(action="always", category=InputWarning):
            warnings.showwarning = _show_warning
            commands()(arguments, prog_name="zhuyi", obj=started or time.monotonic())
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except InputError as error:
        say(f"error: {error}")
        return _EXIT_BAD_INPUT
    except (TrainingError, LostProcessError) as error:
        say(f"error: {error}")
        return _EXIT_FAILURE
    except MemoryError as error:
        say(f"error: {str(error) or _OUT_OF_MEMORY}")
        return _EXIT_FAILURE
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        say(f"error: {_OUT_OF_MEMORY}")
        return _EXIT_FAILURE
    except OSError as error:
        say(f"error: {error.filename or 'Cannot write'}: {error.strerror or error}.")
        return _EXIT_FAILURE
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"warning: {message}")


def _configure_process() -> None:
    """Change the process-wide settings, which the command may do and the library may not."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    young_threshold, middle_threshold, _ = gc.get_threshold()
    gc.set_threshold(young_threshold, middle_threshold, _FULL_GC_THRESHOLD)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch's large tensors then fault in 2 MB at a time.
    keep_freed_memory()
