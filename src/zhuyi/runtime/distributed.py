"""The processes that `torchrun` has started. The first leads, and the others do as it says."""

import atexit
import contextlib
import datetime
import functools
import os
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from zhuyi.errors import LostProcessError

_PATIENCE = datetime.timedelta(days=1)  # The others wait while the first prepares the data, and while it validates.
_PATIENCE_IN_A_STEP = datetime.timedelta(minutes=30)  # A machine that loses power closes no connection.


@dataclass(frozen=True)
class ProcessGroup:
    """Every process must make the same calls in the same order. In a team of one they do nothing."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    reduce_group: Any = None
    """The process group for sums."""

    def share(self, message: Any = None) -> Any:
        """The first process's message."""
        box = [message]
        if self.size > 1:
            with _connected():
                distributed.broadcast_object_list(box, 0, device=torch.device("cpu"))
        return box[0]

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Each becomes its sum over the processes. They travel as one."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            with _connected():
                distributed.all_reduce(flat, group=self.reduce_group)
            for tensor, total in zip(tensors, flat.split([it.numel() for it in tensors]), strict=True):
                tensor.copy_(total.view(tensor.shape))

    def anyone(self, says_so: bool) -> bool:
        self.all_reduce([votes := torch.tensor(float(says_so))])
        return bool(votes)


SINGLE_PROCESS = ProcessGroup()
_current = ContextVar("team", default=SINGLE_PROCESS)
current_group = _current.get


@contextlib.contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    token = _current.set(_launched())
    try:
        yield _current.get()
    finally:
        _current.reset(token)


@functools.cache
def _launched() -> ProcessGroup:
    """A program that has made a process group of its own has its own plans for the other processes."""
    if distributed.is_initialized():
        return SINGLE_PROCESS
    has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
    with _connected():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=_PATIENCE)
        reduce_group = distributed.new_group(timeout=_PATIENCE_IN_A_STEP)
    atexit.register(distributed.destroy_process_group)
    return ProcessGroup(
        distributed.get_rank(), distributed.get_world_size(), int(os.environ.get("LOCAL_RANK", 0)), reduce_group
    )


@contextlib.contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise LostProcessError(
            "Another process of this run has stopped, or cannot be reached. If training had begun, zhuyi resume goes "
            f"on from the last checkpoint, with any number of processes. PyTorch says: {str(error)[:200]}"
        ) from None
