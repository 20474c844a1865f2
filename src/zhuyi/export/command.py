"""The `export` command, which writes a model in the format of another library."""

from pathlib import Path

from zhuyi.config.run_options import ExportOptions
from zhuyi.console import Notify
from zhuyi.export.ctranslate2 import export_ctranslate2
from zhuyi.export.folder import check_output_folder
from zhuyi.export.transformers import export_transformers
from zhuyi.inference.model import LoadedModel


def export(model: LoadedModel, options: ExportOptions, notify: Notify) -> Path:
    """Export a model, and return the folder that it was written to."""
    out = options.out.expanduser()
    check_output_folder(out, options.overwrite, _source_folders(model))
    if options.format == "ctranslate2":
        export_ctranslate2(model, out, notify)
    else:
        export_transformers(model, out, notify)
    return out


def _source_folders(model: LoadedModel) -> list[Path]:
    """Return the folders of the model and of its base model, which an export must not change."""
    folders = []
    if model.manifest and model.manifest.base:
        folders.append(Path(model.manifest.base["name"]).expanduser())
    if model.folder:
        folders.append(model.folder.path)
    elif model.family_files:
        folders.append(model.family_files.folder)
    return folders
