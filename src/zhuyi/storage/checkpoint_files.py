"""The files of a pretrained checkpoint in a folder, in the layout of transformers."""

import json
from pathlib import Path
from typing import Any

from zhuyi.errors import InputError
from zhuyi.storage.tensors import damaged

CONFIG, GENERATION, TEMPLATE = "config.json", "generation_config.json", "chat_template.jinja"
PREPROCESSOR = "preprocessor_config.json"
SMALL_FILES = (
    *(CONFIG, GENERATION, TEMPLATE, "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", "spiece.model", "source.spm", "target.spm"),
    *("sentencepiece.bpe.model", "tokenizer.model", PREPROCESSOR),
)
"""All that a checkpoint may need beside its weights."""


class Files:
    """Finds and reads a checkpoint's files in a local folder."""

    waited = 0.0
    """Seconds spent on downloads."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.folder, self.name = folder, name or str(folder)

    def __str__(self) -> str:
        return self.name

    def find(self, name: str) -> Path | None:
        path = self.folder / name
        if path.is_symlink() and not path.exists():
            raise damaged(path, "it is a link to nothing")
        if not path.is_file():
            return None
        if len(self.read(path, 200)) < 200 and self.read(path).startswith(b"version https://git-lfs"):
            raise damaged(path, "it is only Git's pointer to the file. Run git lfs pull")
        return path

    def require(self, *names: str) -> Path:
        """The first of these that is there."""
        for name in names:
            if path := self.find(name):
                return path
        raise self._lack(names)

    def _lack(self, names: tuple[str, ...]) -> InputError:
        return InputError(f"{self} is incomplete: it has no {' or '.join(names)}.")

    def small_files(self) -> dict[str, bytes]:
        """Those that are at hand."""
        return {name: self.read(path) for name in SMALL_FILES if (path := self.folder / name).is_file()}

    def close(self) -> None:
        """All that is needed has been asked for."""

    @staticmethod
    def read(path: Path, size: int = -1) -> bytes:
        try:
            with path.open("rb") as file:
                return file.read(size)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None

    def json(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        if (path := self.find(name)) is None:
            return {}
        content = self.read(path)
        try:
            values = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise damaged(path, error) from None
        if not isinstance(values, dict):
            raise damaged(path, "it is not a JSON object")
        return values
