"""The dataset of image captioning: images, each with one or more captions."""

from collections.abc import Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.columns import Part
from zhuyi.data.example import Example
from zhuyi.datasets.media import IMAGE_COLUMN, MediaDataset


class CaptionDataset(MediaDataset):
    """Images with captions. The rows of a table that name the same image become one example."""

    noun = "image"
    file_column = IMAGE_COLUMN
    text_column = Part("caption", "captions caption text sentences sentence description comment 描述 说明 文本")

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        examples = []
        by_image: dict[tuple[str, str], Example] = {}
        for example in super().read(sources, options, notify):
            key = example.file, example.text("image")
            if example.problem:
                examples.append(example)
            elif key in by_image:
                by_image[key].parts["caption"] += example.parts["caption"]
            else:
                by_image[key] = example
                examples.append(example)
        return examples
