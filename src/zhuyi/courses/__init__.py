"""What each task learns from: its files as examples, and its examples as tokens. None of it needs torch."""

from typing import Any

from zhuyi.config.errors import unknown_choice
from zhuyi.courses.answers import AnswerDataset
from zhuyi.courses.course import TaskDataset
from zhuyi.courses.dialogues import ChatDataset
from zhuyi.courses.labels import ClassifyDataset
from zhuyi.courses.media import CaptionDataset, TranscribeDataset
from zhuyi.courses.pairs import SummarizeDataset, TranslateDataset
from zhuyi.courses.tags import TagDataset
from zhuyi.courses.text import FillDataset, GenerateDataset

DATASETS: dict[str, TaskDataset] = {
    dataset.task: dataset
    for dataset in (
        TranslateDataset(),
        SummarizeDataset(),
        ChatDataset(),
        GenerateDataset(),
        FillDataset(),
        ClassifyDataset(),
        TagDataset(),
        AnswerDataset(),
    )
}
DATASETS |= {dataset.task: dataset for dataset in (CaptionDataset(), TranscribeDataset())}


def dataset_for(task: Any) -> TaskDataset:
    if not isinstance(task, str) or task not in DATASETS:
        raise unknown_choice("task", task, DATASETS)
    return DATASETS[task]
