"""The datasets: one module for each task reads its files into examples, and encodes those as token ids.

Nothing here imports torch, so that data can be prepared while torch loads.
"""

import pkgutil

from zhuyi.config.tasks import task_spec
from zhuyi.datasets.base import TaskDataset


def dataset_for(task: object) -> TaskDataset:
    """Return the dataset of the task of this name."""
    spec = task_spec(task)
    dataset_class: type[TaskDataset] = pkgutil.resolve_name(spec.dataset)
    return dataset_class(spec)
