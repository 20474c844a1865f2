"""The output folder of an export: checking that nothing in it is lost, and clearing an earlier export."""

import json
from collections.abc import Sequence
from pathlib import Path

from zhuyi.errors import InputError
from zhuyi.storage.atomic import remove
from zhuyi.storage.checkpoint_files import CONFIG, SMALL_FILES
from zhuyi.version import __version__

TRANSFORMERS_WEIGHTS = "model.safetensors"
CTRANSLATE2_WEIGHTS = "model.bin"
_EXPORTED_FILES = (
    TRANSFORMERS_WEIGHTS,
    CTRANSLATE2_WEIGHTS,
    "vocabulary.json",
    "shared_vocabulary.json",
    "source_vocabulary.json",
    "target_vocabulary.json",
    *SMALL_FILES,
)

# An export's config.json has this entry, by which a later export knows that it may replace the files.
MARKER_KEY = "exported_by"
MARKER_VALUE = f"zhuyi {__version__}"


def check_output_folder(out: Path, overwrite: bool, protected_folders: Sequence[Path]) -> None:
    """Refuse a folder in which an export would replace the user's files, or which lies in a protected one."""
    if any(out.resolve().is_relative_to(folder.resolve()) for folder in protected_folders):
        raise InputError(f"-o names {out}, which would change the model or its base. Choose another folder.")
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"-o names a folder for the model, but {out} is a file.")
    names = sorted(path.name for path in out.iterdir())
    if names and not overwrite:
        raise InputError(f"{out} holds files already, such as {names[0]}. Choose another folder, or give --overwrite.")
    conflicts = [name for name in names if name in _EXPORTED_FILES]
    if conflicts and not _is_export(out):
        raise InputError(
            f"{out / conflicts[0]} is not of an export, and this one would replace it. Choose another folder."
        )


def _is_export(folder: Path) -> bool:
    try:
        return MARKER_KEY in json.loads((folder / CONFIG).read_bytes())
    except (OSError, ValueError, TypeError):
        return False


def prepare_output_folder(out: Path) -> None:
    """Create the folder, or remove an earlier export from it. The config stays, since it holds the marker."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from None
    for name in _EXPORTED_FILES:
        if name != CONFIG:
            remove(out / name)
