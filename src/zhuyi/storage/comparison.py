"""The folder of a comparison: a model folder for each contender, the results and the report."""

from collections.abc import Sequence
from pathlib import Path

from zhuyi.errors import InputError
from zhuyi.storage.atomic import remove
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.request import Request


class ComparisonFolder:
    def __init__(self, path: Path) -> None:
        self.root = ModelFolder(path)
        """It holds no model, but has the lock and the request."""
        self.report, self.results = self.root.path / "report.html", self.root.path / "results.json"

    def check_free(self, models: Sequence[ModelFolder], overwrite: bool, inputs: Sequence[Path]) -> None:
        """Refuse to start where it would cost the user a file."""
        if self.root.manifest.exists():
            raise InputError(f"{self.root} holds a model. A comparison needs a folder of its own.")
        if not self.root.comparison.exists():
            self.root.check_free(overwrite, inputs)
            for path in filter(Path.exists, (self.report, self.results)):
                raise InputError(f"{path} is not zhuyi's, and the comparison would replace it. Choose another folder.")
        for model in models:  # Whether a model that is there may stay is known only once the data has been read.
            model.check_free(overwrite or model.manifest.exists(), inputs)

    def others(self, models: Sequence[ModelFolder]) -> list[ModelFolder]:
        """List its model folders that are not among these."""
        there = {path.parent for path in self.root.path.glob(f"*/{self.root.manifest.name}")}
        return list(map(ModelFolder, sorted(there - {model.path for model in models})))

    def begin(self, request: Request) -> None:
        request.write(self.root.comparison)
        for path in (self.report, self.results, self.root.own_data.dropped):
            remove(path)
