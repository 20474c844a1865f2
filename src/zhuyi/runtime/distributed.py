"""Collective communication among the processes that `torchrun` has started, for data parallel training."""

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

_BROADCAST_TIMEOUT = datetime.timedelta(days=1)  # The other ranks wait while rank 0 prepares the data or validates.
_REDUCE_TIMEOUT = datetime.timedelta(minutes=30)  # A machine that loses power closes no connection.


@dataclass(frozen=True)
class ProcessGroup:
    """This process's rank, and the collective operations, which do nothing in a single process.

    Every process must make the same calls in the same order.
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    reduce_group: Any = None
    """PyTorch's group for `all_reduce`, which has a shorter timeout than the default group."""

    def broadcast(self, message: Any = None) -> Any:
        """Broadcast a picklable message from rank 0, and return it on every rank."""
        messages = [message]
        if self.size > 1:
            with _report_lost_process():
                distributed.broadcast_object_list(messages, 0, device=torch.device("cpu"))
        return messages[0]

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over all ranks, in one collective call."""
        if self.size == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        with _report_lost_process():
            distributed.all_reduce(flat, group=self.reduce_group)
        sizes = [tensor.numel() for tensor in tensors]
        for tensor, total in zip(tensors, flat.split(sizes), strict=True):
            tensor.copy_(total.view(tensor.shape))

    def any_rank(self, flag: bool) -> bool:
        """Whether `flag` is true on any rank."""
        count = torch.tensor(float(flag))
        self.all_reduce([count])
        return bool(count)


SINGLE_PROCESS = ProcessGroup()
_current = ContextVar("process_group", default=SINGLE_PROCESS)
current_group = _current.get


@contextlib.contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    """Connect to the other processes of `torchrun`, and make them the `current_group` for the block."""
    token = _current.set(_init_process_group())
    try:
        yield _current.get()
    finally:
        _current.reset(token)


@functools.cache
def _init_process_group() -> ProcessGroup:
    if distributed.is_initialized():  # The calling program made the group, and has its own use for the other ranks.
        return SINGLE_PROCESS
    has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
    with _report_lost_process():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=_BROADCAST_TIMEOUT)
        reduce_group = distributed.new_group(timeout=_REDUCE_TIMEOUT)
    atexit.register(distributed.destroy_process_group)
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    return ProcessGroup(distributed.get_rank(), distributed.get_world_size(), local_rank, reduce_group)


@contextlib.contextmanager
def _report_lost_process() -> Iterator[None]:
    """Turn a failed collective call into a `LostProcessError`."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise LostProcessError(
            "Another process of this run has stopped, or cannot be reached. If training had begun, zhuyi resume goes "
            f"on from the last checkpoint, with any number of processes. PyTorch says: {str(error)[:200]}"
        ) from None
