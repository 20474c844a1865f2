"""A run that is planned, and has yet to touch its folder."""

from collections.abc import Mapping
from dataclasses import dataclass

from zhuyi.console import notifier
from zhuyi.inference.frozen_vit import FrozenViT
from zhuyi.inference.model import LoadedModel
from zhuyi.runs.data_transfer import send_data
from zhuyi.runs.planning import Hardware
from zhuyi.runs.saved_data import SavedData
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import Manifest
from zhuyi.tasks.job import job_for
from zhuyi.training.state import RunState
from zhuyi.training.trainer import Trainer


@dataclass
class NewRun:
    model: LoadedModel
    manifest: Manifest
    files: Mapping[str, bytes]
    """Of its tokenizers and configs, by their names in the folder."""
    data: SavedData
    state: RunState
    at: Hardware
    started: float
    """When its budget began to count."""
    vit: FrozenViT | None = None

    def begin(self, folder: ModelFolder, quiet: bool) -> Trainer:
        """Take over the folder, and write the first checkpoint."""
        self.model.module.to(self.at.device)
        self.data.write_to_cache(folder, notifier(quiet))
        self.manifest = self.manifest.model_copy(update={"data_id": self.data.entry.name})
        job = job_for(self.model, self.manifest, self.data.encoded)
        trainer = Trainer(job, self.state, folder, self.manifest, self.at.workers, quiet)
        folder.clear()
        folder.write_manifest(self.manifest)
        folder.write_files(self.files)
        if self.vit:
            self.vit.write(folder)
        self.data.write_origin(folder)
        trainer.saver.save_frozen()
        trainer.save()
        send_data(self.data.entry)
        return trainer
