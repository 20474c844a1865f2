"""Find the model that `--base` names and check that it suits the task, before torch or any weights are loaded."""

from pathlib import Path
from typing import TYPE_CHECKING

from zhuyi.config.options import LoadOptions
from zhuyi.config.settings import Settings
from zhuyi.config.tasks import TASKS, TaskSpec, task_spec
from zhuyi.errors import InputError
from zhuyi.inference.pretrained import Checkpoint
from zhuyi.languages import Languages
from zhuyi.pretrained.adapt import variant_for
from zhuyi.pretrained.hub import pretrained_files
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.origin import portable

if TYPE_CHECKING:
    from zhuyi.inference.frozen_vit import FrozenViT
    from zhuyi.inference.model import LoadedModel


class BaseCheckpoint:
    """A base model: a pretrained checkpoint, one that zhuyi fine-tuned, or a model that zhuyi trained from scratch."""

    def __init__(self, name: str, task: TaskSpec) -> None:
        """Read the model's configs. Raise an `InputError` if it cannot learn the task."""
        self.task = task
        self.folder = ModelFolder(Path(name))
        files = pretrained_files(name)
        self.manifest: Manifest | None = None if files else self.folder.read_manifest()
        """Present if zhuyi trained or fine-tuned the model."""
        if self.manifest and not self.manifest.is_from_scratch:
            files = self.folder.read_base_files(self.manifest)
        self.checkpoint = Checkpoint(files) if files else None
        """Present if the model is of a pretrained family."""
        self.name = portable_name(name if self.folder.path.exists() else str(files))
        self._check_task(name)

    @property
    def languages(self) -> Languages:
        """The languages that the base translates between, if the new task is translation too."""
        if not self.task.is_bilingual:
            return None, None
        if self.manifest:
            return self.manifest.languages if task_spec(self.manifest.task).is_bilingual else (None, None)
        return self.checkpoint.languages if self.checkpoint else (None, None)

    @property
    def download_seconds(self) -> float:
        """The time spent so far on downloading its files."""
        return self.checkpoint.files.waited if self.checkpoint else 0

    def load(self) -> "LoadedModel":
        """Load the model with its weights, on the CPU."""
        from zhuyi.inference import loading

        on_cpu = LoadOptions.parse({"device": "cpu"})
        if self.checkpoint and not self.manifest:
            return self.checkpoint.load(on_cpu)
        return loading.load(self.name, on_cpu)

    def load_image_encoder(self, device: str) -> "FrozenViT":
        """Load a ViT as the frozen feature extractor of a model that is trained from scratch."""
        from zhuyi.inference.frozen_vit import FrozenViT

        assert self.checkpoint is not None
        return FrozenViT(self.checkpoint.load(LoadOptions.parse({"device": device})))

    def _check_task(self, name: str) -> None:
        supported = [task for task in TASKS.values() if self._can_learn(task)]
        if self.task in supported:
            return
        if not supported:
            raise InputError(f"{name} cannot be a base. To train it further: zhuyi resume {name} --data FILE --time 5m")
        names = ", ".join(sorted(task.name for task in supported))
        if self.task.head == "sequence" and all(task.modality == "image" for task in supported):
            raise InputError(f"Fine-tuning a ViT such as {name} is not implemented. It can be a base for: {names}.")
        message = f"{name} cannot learn to {self.task.name}. It can be a base for: {names}."
        if self.task.suggested_base:
            message += f" For {self.task.name}, try {self.task.suggested_base}."
        raise InputError(message)

    def _can_learn(self, task: TaskSpec) -> bool:
        if self.checkpoint is None:
            assert self.manifest is not None and self.manifest.settings is not None
            return _architecture_suits(self.manifest.settings, task)
        description = self.checkpoint.description
        if task.modality == "image":
            return description.model_config.front == "patches"
        return bool(variant_for(description, task.name))


def _architecture_suits(settings: Settings, task: TaskSpec) -> bool:
    """Tell whether a model that was trained from scratch with these settings can be fine-tuned for the task."""
    if settings.front != "tokens":
        return settings.front == "sound" and task.modality == "audio"
    if settings.encoder == "none":
        return task.is_decoder_only
    if settings.encoder == "tree":
        return task.head == "sequence"
    if settings.decoder == "none":
        return task.is_encoder_only
    return task.is_text_to_text


def check_output_outside_base(name: str, out: Path) -> None:
    """Raise an `InputError` if the output folder is the base model's folder, or inside it."""
    base = Path(name).expanduser()
    if base.exists() and out.resolve().is_relative_to(base.resolve()):
        message = f"-o names {out}, which would change the base. Choose another folder."
        if ModelFolder(base).state.exists():
            message += f" To train that model further in place: zhuyi resume {name} --data FILE"
        raise InputError(message)


def portable_name(name: str) -> str:
    """Return a base model's name for the manifest. A path becomes absolute, with `~` to hide the user's name."""
    return portable(Path(name)) if Path(name).expanduser().exists() else name
