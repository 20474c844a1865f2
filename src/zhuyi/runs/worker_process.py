"""The loop of a data-parallel worker: any rank but 0. It computes its share of each step, and saves nothing."""

import contextlib
import tempfile
import threading
from pathlib import Path

from zhuyi.errors import LostProcessError, TrainingError
from zhuyi.runs import planning
from zhuyi.runs.distributed import DataMessage, receive_data
from zhuyi.runs.fit import create_job, restore_model
from zhuyi.runtime.distributed import ProcessGroup
from zhuyi.storage.run_data import RunData
from zhuyi.training.checkpoint import Checkpointer, read_checkpoint
from zhuyi.training.distributed import StartMessage, StepMessage, receive_checkpoint
from zhuyi.training.interrupts import deferred_interrupts
from zhuyi.training.job import build_stepper
from zhuyi.training.optim import named_state


def run_worker(group: ProcessGroup) -> None:
    """Take part in each run of rank 0 until its command ends. A signal is passed to rank 0, which saves and stops."""
    with (
        deferred_interrupts() as interrupted,
        tempfile.TemporaryDirectory(prefix="zhuyi-", ignore_cleanup_errors=True) as scratch,
    ):
        try:
            next_run = group.broadcast()
            while next_run is not None:
                data_path = receive_data(group, next_run, Path(scratch))
                start = group.broadcast()
                next_run = _work_on_run(group, start, data_path, interrupted)
        except LostProcessError:
            if interrupted.is_set():
                raise KeyboardInterrupt from None
            raise


def _work_on_run(
    group: ProcessGroup, start: StartMessage, data_path: Path, interrupted: threading.Event
) -> DataMessage | None:
    """Load rank 0's checkpoint and take the steps that it broadcasts. Return its announcement of the next run."""
    with receive_checkpoint(group, start) as folder, planning.hardware(start.device) as hardware:
        manifest = folder.read_manifest()
        state, checkpoint = read_checkpoint(folder)
        model = restore_model(folder, manifest, checkpoint)
        model.module.to(hardware.device).train()
        job = create_job(model, manifest, RunData.read(data_path), folder)
        stepper = build_stepper(job, manifest, hardware.workers, group)
        Checkpointer(folder, manifest, job.module, named_state(stepper.groups)).restore(state, checkpoint)
        del checkpoint

        while True:
            message = group.broadcast()
            if not isinstance(message, StepMessage):
                return message
            with contextlib.suppress(TrainingError):  # Rank 0 has met the same loss, and reports it.
                message.take_step(job, stepper)
                if group.any_rank(interrupted.is_set()):
                    interrupted.set()
