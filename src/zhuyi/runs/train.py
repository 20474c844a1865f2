"""The training pipeline: read, tokenize, plan, build, fit, save.

Training from scratch and fine-tuning differ only in the `ModelBuilder` that makes the initial model.
"""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zhuyi.config.run_options import TrainOptions
from zhuyi.config.tasks import TaskSpec, task_spec
from zhuyi.console import notifier
from zhuyi.data.corpus import files_among
from zhuyi.errors import InputError
from zhuyi.runs.base_model import BaseCheckpoint, check_output_outside_base
from zhuyi.runs.data import RunExamples, read_run_examples
from zhuyi.runs.distributed import distributed_command
from zhuyi.runs.options import fixed_settings, is_finetuning, parse_train_options
from zhuyi.runs.saved_data import report_dropped
from zhuyi.runs.tokenize import tokenize_from_scratch, warn_if_preparation_is_slow
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.request import Request

if TYPE_CHECKING:
    from zhuyi.runs.fit import ModelBuilder


@distributed_command
def train(task_name: str, sources: Sequence[Any], arguments: dict[str, Any], started: float) -> ModelFolder | None:
    """Train or fine-tune a model and return its folder, or None after a dry run.

    `sources` are files or examples, and `arguments` are the fields of `TrainOptions`. A time budget counts from
    `started`, a value of `time.monotonic`.
    """
    task = task_spec(task_name)
    options = parse_train_options(task, arguments)
    fixed = fixed_settings(task, options)
    notify = notifier(options.quiet)

    with _claim_folder(task, sources, options) as folder, tempfile.TemporaryDirectory() as scratch:
        base = BaseCheckpoint(options.base, task) if options.base else None
        if not is_finetuning(task, options):
            warn_if_preparation_is_slow(task, sources, options, started)

        # 1. Read the examples.
        base_languages = base.languages if base else (None, None)
        examples = read_run_examples(
            task, sources, options.valid, options, notify, options.languages, base_languages, options.replay
        )

        # 2. Tokenize them, with new tokenizers or with those of the base model. Torch is imported in this step.
        builder = _tokenize(examples, base, fixed, options, Path(scratch))
        del examples  # Free the raw text before training.
        if base:
            started += base.download_seconds  # A download does not count against the budget.
        from zhuyi.runs import fit, planning

        with planning.hardware(options.device) as hardware:
            # 3. Plan: choose the settings that are not fixed, to suit the data, the budget and the hardware.
            plan = builder.plan(hardware, started)

            # 4. Build the initial model.
            initial = builder.build(plan)
            planning.report_plan(plan, builder.data, hardware, notify)
            if options.dry_run:
                report_dropped(builder.data.dropped, notify)
                return None

            # 5. Fit and save. The trainer saves a checkpoint at intervals, and the best model after each validation.
            trainer = fit.start_run(folder, initial, builder.data, plan, hardware, options)
            trainer.run(started)
    return folder


def _tokenize(
    examples: RunExamples, base: BaseCheckpoint | None, fixed: Mapping[str, Any], options: TrainOptions, scratch: Path
) -> "ModelBuilder":
    """Tokenize the examples, and return the builder of a model that can train on them."""
    if base and is_finetuning(examples.task, options):
        from zhuyi.runs.finetune import FromBase

        return FromBase(base, examples, fixed, options, scratch)

    image_encoder = None
    if base:
        image_encoder = base.load_image_encoder(options.device)
        examples.notify(f"{options.base} encodes each image once. That counts against the budget.")
    tokenized = tokenize_from_scratch(examples, fixed, options, image_encoder)
    from zhuyi.runs.from_scratch import FromScratch

    return FromScratch(tokenized, fixed, options)


@contextlib.contextmanager
def _claim_folder(task: TaskSpec, sources: Sequence[Any], options: TrainOptions) -> Iterator[ModelFolder]:
    """Lock the output folder, and save the request in it so that a run killed before its first checkpoint resumes."""
    folder = ModelFolder(options.out)
    if options.base:
        check_output_outside_base(options.base, folder.path)
    with folder.locked():
        folder.check_free(options.overwrite, files_among([*sources, *options.valid, *options.replay]))
        if options.dry_run:
            yield folder
            return

        folder.request.unlink(missing_ok=True)
        request = Request.of(task.name, sources, options)
        if request.files is not None:
            request.write(folder.request)
        try:
            yield folder
        except InputError:
            folder.request.unlink(missing_ok=True)  # Resuming would only repeat the error.
            raise
