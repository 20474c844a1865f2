"""The base class of the datasets whose input is a file: an image or a recording."""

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
from zhuyi.data import drop_reasons
from zhuyi.data.batching import EncodedPairs, Sequences, Vectors
from zhuyi.data.columns import Kind, Part
from zhuyi.data.example import Example
from zhuyi.data.fields import read_examples
from zhuyi.data.filtering import fingerprints
from zhuyi.data.media import Unreadable, opened
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset
from zhuyi.errors import InputError

_PATH_NAMES = "path file file_name filename filepath file_path 文件 路径"
IMAGE_COLUMN = Part("image", f"image image_path image_name image.path photo picture {_PATH_NAMES} 图片 图像", Kind.PATH)
AUDIO_COLUMN = Part(
    "audio", f"audio audio_path audio_filepath audio.path wav recording {_PATH_NAMES} 音频 录音", Kind.PATH
)


class MediaDataset(TaskDataset):
    """Files with texts. An example has the absolute path of its file, and each of its texts is a row."""

    file_column: ClassVar[Part]
    text_column: ClassVar[Part]

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        examples = read_examples(sources, options, notify, (self.file_column, self.text_column))
        name = self.file_column.name
        with_path = [example for example in examples if example.text(name)]
        for table, group in itertools.groupby(with_path, lambda example: example.file):
            table_examples = list(group)
            paths = [example.text(name).replace("\\", "/") for example in table_examples]
            folder = _find_media_folder(table, paths, options.media)
            for example, path in zip(table_examples, paths, strict=True):
                example.parts[name] = [os.path.normpath(folder / path)]
        return examples

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text(self.file_column.name), example.text(self.text_column.name)

    def texts(self, example: Example) -> list[str]:
        """List an example's captions or transcripts."""
        return [text for text in example.parts[self.text_column.name] if text]

    def encode_examples(self, examples: Iterable[Example], config: EncodingConfig) -> Iterator[EncodedExample]:
        assert config.feature_extractor is not None
        for example in examples:
            path, _ = self.sides(example)
            try:
                features: Any = config.feature_extractor(Path(path)).astype(np.float16)
            except Unreadable as error:
                yield EncodedExample([], drop_reasons.unusable_file(error.fault))
                continue
            targets = config.target.encode_all([config.prompt + text for text in self.texts(example)])
            rows = [(features, target) for target in targets if len(target) <= config.max_length]
            yield EncodedExample(rows, drop_reasons.too_long("a text", config.max_length))

    def stack_rows(self, rows: Iterable[Row]) -> EncodedPairs:
        rows = list(rows)
        return EncodedPairs(Vectors.of(source for source, _ in rows), Sequences.of(target for _, target in rows))

    def fingerprints(self, sides: Iterable[tuple[str, str]]) -> NDArray[np.uint64]:
        """Hash the contents of the files alone: a photograph with another name or caption is not a new one."""
        return fingerprints((_content_hash(path), "") for path, _ in sides)

    def files(self, examples: Iterable[Example]) -> list[Path]:
        return [Path(path) for path, _ in map(self.sides, examples) if os.path.isfile(path)]

    def relocate_files(self, examples: Sequence[Example], folders: Sequence[Path]) -> Sequence[Example]:
        relocated = []
        for example in examples:
            old_path, _ = self.sides(example)
            path = os.path.normpath(_find_moved_file(Path(old_path), folders).absolute())
            relocated.append(example._replace(parts=example.parts | {self.file_column.name: [path]}))
        return relocated

    def describe_source(self, source: str) -> str:
        return Path(source).name


def _content_hash(path: str) -> str:
    """Hash a file's bytes. A file that cannot be read is known by its path."""
    try:
        with opened(Path(path)) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    except Unreadable:
        return path


def _find_moved_file(old_path: Path, folders: Sequence[Path]) -> Path:
    """Find a file at its old path, or else by the longest end of that path that exists below one of the folders."""
    if os.path.isfile(old_path):
        return old_path
    for skipped in range(1, len(old_path.parts)):
        for folder in folders:
            candidate = folder.expanduser().joinpath(*old_path.parts[skipped:])
            if os.path.isfile(candidate):
                return candidate
    raise InputError(f"Validation reads {old_path}, which is no longer there. --media DIR names its new folder.")


def _find_media_folder(table: str, paths: Sequence[str], given: Path | None) -> Path:
    """Find the folder that a table's paths start from: the given one, the table's, or a usual one of data sets."""
    if given:
        candidates = [given.expanduser()]
    else:
        # The name of two line-aligned files is "first + second".
        file = Path(table if os.path.exists(table) else table.partition(" + ")[0])
        split = re.sub(r".*_|\..*", "", file.name)  # COCO's captions_val2017.json has its images in val2017.
        parent = file.parent
        candidates = [parent, parent / "images", parent / "clips", parent / split, parent / ".." / split]
    for path in paths:
        for folder in candidates:
            if os.path.isfile(folder / path):
                return folder.absolute()
    raise InputError(
        f"None of the files that {table} names is there, such as {shortened(str(candidates[0] / paths[0]), 200)}. "
        "--media DIR names the folder that their paths start from."
    )
