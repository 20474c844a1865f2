"""What each task learns from: its files as examples, and its examples as tokens. None of it needs torch."""

from typing import Any

from zhuyi.datasets.answer import AnswerDataset
from zhuyi.datasets.base import TaskDataset
from zhuyi.datasets.chat import ChatDataset
from zhuyi.datasets.classify import ClassifyDataset
from zhuyi.datasets.generate import FillDataset, GenerateDataset
from zhuyi.datasets.media import CaptionDataset, TranscribeDataset
from zhuyi.datasets.tag import TagDataset
from zhuyi.datasets.translate import SummarizeDataset, TranslateDataset
from zhuyi.errors import unknown_choice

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
