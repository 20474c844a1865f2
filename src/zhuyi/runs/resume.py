"""The `resume` command: finish a run that was stopped, or train a finished one further."""

from pathlib import Path
from typing import Any

from zhuyi.config.run_options import ResumeOptions
from zhuyi.console import notifier
from zhuyi.errors import InputError
from zhuyi.runs.distributed import distributed_command
from zhuyi.runs.saved_data import move_data_to_cache
from zhuyi.runs.train import train
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import read_record
from zhuyi.storage.request import Request


@distributed_command
def resume(path: Path, arguments: dict[str, Any], started: float) -> ModelFolder:
    """Continue the run in `path` from its checkpoint, or start it again if it was stopped before the first one."""
    options = ResumeOptions.parse(arguments)
    folder = ModelFolder(path)

    # A request beside a trained model is from an `--overwrite` that was interrupted in time. It must not be repeated.
    if folder.request.exists() and not _has_trained_model(folder):
        request = read_record(folder.request, Request)
        train_arguments = request.changed_by(options) | {"out": path, "overwrite": True}
        train(request.task, options.data or request.paths, train_arguments, started)
        return folder

    folder.require_model()
    if not folder.state.exists():
        raise InputError(f"{folder} cannot be resumed: {folder.state} is missing. The model itself still works.")
    with folder.locked():
        folder.request.unlink(missing_ok=True)
        move_data_to_cache(folder, notifier(options.quiet))
        from zhuyi.runs.fit import continue_run

        continue_run(folder, options, started)
    return folder


def _has_trained_model(folder: ModelFolder) -> bool:
    """Tell whether the folder holds a checkpoint, or weights that have been validated."""
    return folder.state.exists() or (folder.weights.exists() and bool(folder.read_manifest().scores))
