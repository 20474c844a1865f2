"""The output folder of `zhuyi compare`."""

from collections.abc import Sequence
from pathlib import Path

from zhuyi.errors import InputError
from zhuyi.storage.atomic import remove
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.request import Request


class ComparisonFolder:
    """A folder with a model folder for each compared model, the results and the report."""

    def __init__(self, path: Path) -> None:
        self.root = ModelFolder(path)
        """The folder itself, which holds the lock and the request but no model."""
        self.report = self.root.path / "report.html"
        self.results = self.root.path / "results.json"

    def check_free(self, models: Sequence[ModelFolder], overwrite: bool, inputs: Sequence[Path]) -> None:
        """Raise an error if a comparison here would replace or mix with the user's files."""
        if self.root.manifest.exists():
            raise InputError(f"{self.root} holds a model. A comparison needs a folder of its own.")
        if not self.root.comparison.exists():
            self.root.check_free(overwrite, inputs)
            for path in (self.report, self.results):
                if path.exists():
                    raise InputError(
                        f"{path} is not zhuyi's, and the comparison would replace it. Choose another folder."
                    )
        for model in models:  # Whether an existing model can be reused is known only once the data has been read.
            model.check_free(overwrite or model.manifest.exists(), inputs)

    def others(self, models: Sequence[ModelFolder]) -> list[ModelFolder]:
        """List the model folders in the comparison that are not among `models`."""
        existing = {path.parent for path in self.root.path.glob(f"*/{self.root.manifest.name}")}
        return list(map(ModelFolder, sorted(existing - {model.path for model in models})))

    def begin(self, request: Request) -> None:
        """Save the request, and remove the results of an earlier comparison."""
        request.write(self.root.comparison)
        for path in (self.report, self.results, self.root.own_data.dropped):
            remove(path)
