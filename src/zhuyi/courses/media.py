"""An image or a recording, and the text to write for it."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from zhuyi.config.messages import Notify
from zhuyi.config.metric import Metric
from zhuyi.config.options import FileOptions
from zhuyi.courses.course import Coding, Course, Made, Row
from zhuyi.courses.labels import LABEL
from zhuyi.data.batching import EncodedPairs, Sequences, Vectors
from zhuyi.data.example import Example
from zhuyi.data.fields import Part, read_examples
from zhuyi.data.media import Unreadable

_PATHS = "path file file_name filename filepath file_path 文件 路径"


class Media(Course):
    """An example's first part is the whole path of its file. Each of its texts is a row."""

    form: ClassVar[tuple[Part, Part]]

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        name, examples, folders = self.form[0].name, read_examples(sources, options, notify, self.form), {}
        for example in filter(lambda it: it.text(name), examples):
            given = example.text(name).replace("\\", "/")
            if example.file not in folders:
                folders[example.file] = options.media or _folder_of(example.file, given)
            example.parts[name] = [str(folders[example.file].expanduser().absolute() / given)]
        return examples

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text(self.form[0].name), example.text(self.form[1].name)

    def shown(self, source: str) -> str:
        return Path(source).name

    def texts(self, example: Example) -> list[str]:
        return list(filter(None, example.parts[self.form[1].name]))

    def made_of(self, examples: Iterable[Example], coding: Coding) -> Iterator[Made]:
        assert coding.sense is not None
        for example in examples:
            try:
                vectors: Any = coding.sense(Path(self.sides(example)[0])).astype(np.float16)
            except Unreadable as error:
                yield Made([], f"a file that cannot be used ({error.fault})")
                continue
            texts = coding.target.encode_all([coding.prompt + text for text in self.texts(example)])
            yield Made([(vectors, ids) for ids in texts if len(ids) <= coding.max_length], f"a text {coding.too_long}")

    def stacked(self, rows: Iterable[Row]) -> EncodedPairs:
        rows = list(rows)
        return EncodedPairs(Vectors.of(source for source, _ in rows), Sequences.of(target for _, target in rows))


def _folder_of(table: str, first: str) -> Path:
    """The table's own, unless the first file is in one of the places where data sets keep theirs."""
    own, split = Path(table).parent, re.sub(r".*_|\..*", "", Path(table).name)  # As of COCO's captions_val2017.json.
    usual = (own, own / "images", own / "clips", own / split, own / ".." / split)
    return next((folder for folder in usual if os.path.isfile(folder / first)), own)  # noqa: PTH113 (Long text.)


class Transcripts(Media):
    task, noun, metric = "transcribe", "recording", Metric("wer", "WER", rises=False)
    form = (
        Part("audio", f"audio audio_path audio_filepath audio.path wav recording {_PATHS} 音频 录音"),
        Part("transcript", "transcript transcription text sentence 文本 转写 文字"),
    )


class Captions(Media):
    task, noun, metric = "caption", "image", Metric("bleu", "BLEU", 1)
    form = (
        Part("image", f"image image_path image_name image.path photo picture {_PATHS} 图片 图像"),
        Part("caption", "captions caption text sentences sentence description comment 描述 说明 文本"),
    )

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        """The rows of one image become one example."""
        examples: dict[object, Example] = {}
        for number, example in enumerate(super().read(sources, options, notify)):
            key = number if example.problem else (example.file, example.text("image"))
            if examples.setdefault(key, example) is not example:
                examples[key].parts["caption"] += example.parts["caption"]
        return list(examples.values())


class LabelledImages(Media):
    """For evaluation alone."""

    form = (Captions.form[0], LABEL)
