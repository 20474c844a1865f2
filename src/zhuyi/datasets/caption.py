"""The dataset of image captioning."""

from collections.abc import Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.columns import Kind, Part
from zhuyi.data.example import Example
from zhuyi.datasets.media import _PATHS, MediaDataset


class CaptionDataset(MediaDataset):
    noun = "image"
    form = (
        Part("image", f"image image_path image_name image.path photo picture {_PATHS} 图片 图像", Kind.PATH),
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
