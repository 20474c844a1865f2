"""`export`: a model in the layout of another library."""

import dataclasses
import tempfile
from pathlib import Path

from zhuyi.config.run_options import ExportOptions
from zhuyi.console import Notify
from zhuyi.data.chat import Turns
from zhuyi.errors import InputError
from zhuyi.export.ctranslate2 import export_ctranslate2
from zhuyi.export.gpt2 import gpt2_config, gpt2_files
from zhuyi.export.transformers import check_target, write_checkpoint
from zhuyi.inference.model import LoadedModel
from zhuyi.pretrained.config import read_pretrained_config
from zhuyi.storage.checkpoint_files import Files
from zhuyi.storage.weights import to_arrays
from zhuyi.tokenization.sentencepiece import SentencePieceTokenizer


def export(model: LoadedModel, options: ExportOptions, notify: Notify) -> Path:
    out, files = options.out.expanduser(), model.family_files
    kept = [Path(model.manifest.base["name"]).expanduser()] if model.manifest and model.manifest.base else []
    kept += [model.folder.path] if model.folder else [files.folder] if files else []
    check_target(out, options.overwrite, kept)
    if options.format == "ctranslate2":
        export_ctranslate2(model, out, notify)
    elif files:
        _to_transformers(model, files, out, notify)
    else:
        _as_gpt2(model, out, notify)
    return out


def _as_gpt2(model: LoadedModel, out: Path, notify: Notify) -> None:
    config = gpt2_config(model.module.config, len(model.source))
    if config is None:
        raise InputError(
            f"transformers cannot express {model.name}: it has no class for zhuyi's own {model.arch} architecture. "
            "It takes a pretrained model, fine-tuned or not, or one with --arch gpt2 and that one's layout. "
            "--format ctranslate2 takes zhuyi's own Transformers."
        )
    if not isinstance(model.source, SentencePieceTokenizer):
        raise InputError(f"transformers cannot express the tokenizer of {model.name}. It takes subwords or characters.")
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in gpt2_files(config, model.source, model.generations[""]).items():
            Path(scratch, name).write_bytes(content)
        _to_transformers(model, Files(Path(scratch)), out, notify)


def _to_transformers(model: LoadedModel, files: Files, out: Path, notify: Notify) -> None:
    description = read_pretrained_config(files)
    if not description.variant.tasks and model.tasks:  # Its weights have a head that its config does not name.
        description = read_pretrained_config(files, description.family.variants["ForMaskedLM"])
    description = dataclasses.replace(description, model_config=model.module.config)
    weights = to_arrays((name, parameter.float()) for name, parameter in model.module.named_parameters())
    write_checkpoint(out, description, files.small_files(), weights)

    notify(f"Wrote {out}, a {description.class_of(description.variant)}.")
    if prompt := not model.feature_extractor and model.generations and model.generations[""].prompt:
        notify(f"Put its prompt before each input: {prompt!r}. It is the `prefix` in config.json.")
    if isinstance(model.template, Turns) and model.template.history:
        seam = "".join(model.source.pieces(model.source.frame.after))
        notify(f"It reads the last {model.template.history + 1} turns of a dialogue, with {seam} between them.")
