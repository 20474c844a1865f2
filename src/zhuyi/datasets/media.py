"""An image or a recording, and the text to write for it."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify, shortened
from zhuyi.data.batching import EncodedPairs, Sequences, Vectors
from zhuyi.data.columns import Part
from zhuyi.data.example import Example
from zhuyi.data.fields import read_examples
from zhuyi.data.filtering import fingerprints
from zhuyi.data.media import Unreadable, opened
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset
from zhuyi.errors import InputError

_PATHS = "path file file_name filename filepath file_path 文件 路径"


class MediaDataset(TaskDataset):
    """An example's first part is the whole path of its file. Each of its texts is a row."""

    form: ClassVar[tuple[Part, Part]]

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        name, examples = self.form[0].name, read_examples(sources, options, notify, self.form)
        for table, group in itertools.groupby(filter(lambda it: it.text(name), examples), lambda it: it.file):
            rows = list(group)
            given = [example.text(name).replace("\\", "/") for example in rows]
            folder = _folder_of(table, given, options.media)
            for example, path in zip(rows, given, strict=True):
                example.parts[name] = [os.path.normpath(folder / path)]
        return examples

    def fingerprints(self, sides: Iterable[tuple[str, str]]) -> NDArray[np.uint64]:
        """Of the files' contents alone: a photograph under another name or caption is not a new one."""
        return fingerprints((_digest(path), "") for path, _ in sides)

    def files(self, examples: Iterable[Example]) -> list[Path]:
        return [Path(path) for path, _ in map(self.sides, examples) if os.path.isfile(path)]

    def found_again(self, examples: Sequence[Example], folders: Sequence[Path]) -> Sequence[Example]:
        def moved(example: Example) -> Example:
            old = Path(self.sides(example)[0])
            places = (it.expanduser().joinpath(*old.parts[n:]) for n in range(1, len(old.parts)) for it in folders)
            if (new := next(filter(os.path.isfile, itertools.chain([old], places)), None)) is None:
                raise InputError(f"Validation reads {old}, which is no longer there. --media DIR names its new folder.")
            return example._replace(parts=example.parts | {self.form[0].name: [os.path.normpath(new.absolute())]})

        return list(map(moved, examples))

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text(self.form[0].name), example.text(self.form[1].name)

    def shown(self, source: str) -> str:
        return Path(source).name

    def texts(self, example: Example) -> list[str]:
        return list(filter(None, example.parts[self.form[1].name]))

    def encode_examples(self, examples: Iterable[Example], encoding_config: EncodingConfig) -> Iterator[EncodedExample]:
        assert encoding_config.feature_extractor is not None
        for example in examples:
            try:
                vectors: Any = encoding_config.feature_extractor(Path(self.sides(example)[0])).astype(np.float16)
            except Unreadable as error:
                yield EncodedExample([], f"a file that cannot be used ({error.fault})")
                continue
            texts = encoding_config.target.encode_all([encoding_config.prompt + text for text in self.texts(example)])
            yield EncodedExample(
                [(vectors, ids) for ids in texts if len(ids) <= encoding_config.max_length],
                f"a text {encoding_config.too_long}",
            )

    def stacked(self, rows: Iterable[Row]) -> EncodedPairs:
        rows = list(rows)
        return EncodedPairs(Vectors.of(source for source, _ in rows), Sequences.of(target for _, target in rows))


def _digest(path: str) -> str:
    try:
        with opened(Path(path)) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    except Unreadable:
        return path


def _folder_of(table: str, paths: Sequence[str], given: Path | None) -> Path:
    """The table's own, unless its files are in one of the places where data sets keep theirs."""
    file = Path(table if os.path.exists(table) else table.partition(" + ")[0])  # Two line-aligned files are one table.
    own, split = file.parent, re.sub(r".*_|\..*", "", file.name)  # As of COCO's captions_val2017.json.
    usual = [given.expanduser()] if given else [own, own / "images", own / "clips", own / split, own / ".." / split]
    for folder in (folder for path in paths for folder in usual if os.path.isfile(folder / path)):
        return folder.absolute()
    raise InputError(
        f"None of the files that {table} names is there, such as {shortened(str(usual[0] / paths[0]), 200)}. "
        "--media DIR names the folder that their paths start from."
    )
