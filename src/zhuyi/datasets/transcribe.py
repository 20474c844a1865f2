"""The dataset of speech recognition: recordings with their transcripts."""

from collections.abc import Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.columns import Part
from zhuyi.data.example import Example
from zhuyi.datasets.media import AUDIO_COLUMN, MediaDataset
from zhuyi.errors import warn


class TranscribeDataset(MediaDataset):
    """Recordings, each with the transcript of the whole file."""

    noun = "recording"
    file_column = AUDIO_COLUMN
    text_column = Part("transcript", "transcript transcription text sentence 文本 转写 文字")

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        """Read the examples, and warn once if a file has two transcripts, as in a table of segments."""
        examples = super().read(sources, options, notify)
        transcripts: dict[str, str] = {}
        for example in examples:
            if example.problem:
                continue
            path, text = self.sides(example)
            first_text = transcripts.setdefault(path, text)
            if text != first_text:
                warn(f"{example.place}: {path} has another transcript above. Each is taken as that of the whole file.")
                break
        return examples
