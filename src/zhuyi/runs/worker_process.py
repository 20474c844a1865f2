"""The part of every process but the first: its share of each step. It writes nothing, and has no clock."""

import contextlib
import tempfile
import threading
from pathlib import Path

from zhuyi.errors import LostProcessError, TrainingError
from zhuyi.runs import planning
from zhuyi.runs.data_transfer import DataOffer, receive_data
from zhuyi.runs.fit import model_of
from zhuyi.runtime.distributed import ProcessGroup
from zhuyi.storage.run_data import RunData
from zhuyi.tasks.job import job_for
from zhuyi.training.checkpoint import Checkpointer, read_checkpoint
from zhuyi.training.distributed import StartMessage, StepMessage, receive_checkpoint
from zhuyi.training.interrupts import deferred_interrupts
from zhuyi.training.job import build_stepper
from zhuyi.training.optim import named_state


def run_worker(group: ProcessGroup) -> None:
    """Until the first process is done. A signal is passed on to that, which saves and stops."""
    with (
        deferred_interrupts() as interrupted,
        tempfile.TemporaryDirectory(prefix="zhuyi-", ignore_cleanup_errors=True) as scratch,
    ):
        try:
            offer = group.share()
            while offer:
                data = receive_data(group, offer, Path(scratch))
                offer = _follow_run(group, group.share(), data, interrupted)
        except LostProcessError:
            if interrupted.is_set():
                raise KeyboardInterrupt from None
            raise


def _follow_run(group: ProcessGroup, begin: StartMessage, data: Path, interrupted: threading.Event) -> DataOffer | None:
    with receive_checkpoint(group, begin) as folder, planning.hardware(begin.device) as at:
        manifest, (state, arrays) = folder.read_manifest(), read_checkpoint(folder)
        model = model_of(folder, manifest, arrays)
        model.module.to(at.device).train()
        job = job_for(model, manifest, RunData.read(data))
        step = build_stepper(job, manifest, at.workers, group)
        Checkpointer(folder, manifest, job.module, named_state(step.groups)).restore(state, arrays)
        del arrays
        while isinstance(order := group.share(), StepMessage):
            with contextlib.suppress(TrainingError):  # The first process has met the same loss, and reports it.
                step(*order)
                if group.anyone(interrupted.is_set()):
                    interrupted.set()
    return order
