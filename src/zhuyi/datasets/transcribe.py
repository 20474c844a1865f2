"""The dataset of speech recognition."""

from collections.abc import Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.columns import Kind, Part
from zhuyi.data.example import Example
from zhuyi.datasets.media import _PATHS, MediaDataset
from zhuyi.errors import warn


class TranscribeDataset(MediaDataset):
    noun = "recording"
    form = (
        Part("audio", f"audio audio_path audio_filepath audio.path wav recording {_PATHS} 音频 录音", Kind.PATH),
        Part("transcript", "transcript transcription text sentence 文本 转写 文字"),
    )

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        examples, said = super().read(sources, options, notify), dict[str, str]()
        for example in filter(lambda it: not it.problem, examples):
            path, text = self.sides(example)
            if said.setdefault(path, text) != text:
                warn(f"{example.place}: {path} has another transcript above. Each is taken as that of the whole file.")
                break
        return examples
