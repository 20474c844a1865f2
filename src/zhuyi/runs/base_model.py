"""The model that fine-tuning begins with, as far as it is known without torch and without its weights."""

from pathlib import Path

from zhuyi.config.options import TASK_OPTIONS
from zhuyi.config.presets import TEXT_PAIR_TASKS
from zhuyi.config.settings import Settings
from zhuyi.errors import InputError
from zhuyi.inference.pretrained import Checkpoint
from zhuyi.languages import Languages
from zhuyi.pretrained.adapt import variant_for
from zhuyi.pretrained.hub import pretrained_files
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.origin import portable

SUGGESTED_BASES = {
    **dict.fromkeys(["translate", "summarize"], "google-t5/t5-small"),
    **{"chat": "HuggingFaceTB/SmolLM2-135M-Instruct", "generate": "openai-community/gpt2"},
    **{"caption": "google/vit-base-patch16-224", "transcribe": "openai/whisper-base"},
    **dict.fromkeys(["fill", "classify", "tag", "answer"], "google-bert/bert-base-multilingual-cased"),
}


def refuse_as_output(name: str, out: Path) -> None:
    base = Path(name).expanduser()
    if base.exists() and out.resolve().is_relative_to(base.resolve()):
        more = f" To train that model on in place: zhuyi resume {name} --data FILE" * ModelFolder(base).state.exists()
        raise InputError(f"-o names {out}, which would change the base. Choose another folder.{more}")


def saved_name(name: str) -> str:
    """A folder's path holds from anywhere, and leaves out the user's name, since the model may be shared."""
    return portable(Path(name)) if Path(name).expanduser().exists() else name


def _tasks_of(shape: Settings) -> list[str]:
    if shape.front != "tokens":
        return ["transcribe"] if shape.front == "sound" else []
    if shape.encoder in ("none", "tree"):
        return ["generate" if shape.encoder == "none" else "classify"]
    return ["fill", "classify", "tag", "answer"] if shape.decoder == "none" else list(TEXT_PAIR_TASKS)


class BaseCheckpoint:
    def __init__(self, name: str, task: str) -> None:
        """One that cannot learn the `task` is refused."""
        files, self.folder = pretrained_files(name), ModelFolder(Path(name))
        self.manifest: Manifest | None = None if files else self.folder.read_manifest()
        if self.manifest and not self.manifest.settings:
            files = self.folder.read_base_files(self.manifest)
        self.checkpoint = Checkpoint(files) if files else None
        self.name = saved_name(name if self.folder.path.exists() else str(files))
        able = _tasks_of(self.manifest.settings) if self.manifest and self.manifest.settings else []
        if self.checkpoint:
            able = [each for each in TASK_OPTIONS if variant_for(self.checkpoint.description, each)]
            able += ["caption"] * (self.checkpoint.description.model_config.front == "patches")
        if not able:
            raise InputError(f"{name} cannot be a base. To train it on: zhuyi resume {name} --data FILE --time 5m")
        if task == "classify" and able == ["caption"]:
            raise InputError(f"Fine-tuning a ViT such as {name} is not implemented. It can be a base for: caption.")
        if task not in able:
            raise InputError(
                f"{name} cannot learn to {task}. It can be a base for: {', '.join(sorted(able))}. "
                f"For {task}, try {SUGGESTED_BASES[task]}."
            )

    @property
    def languages(self) -> Languages:
        if self.manifest:
            return self.manifest.languages if self.manifest.task == "translate" else (None, None)
        return self.checkpoint.languages if self.checkpoint else (None, None)
