"""The options of the calls that train or export a model."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from zhuyi.config.options import DeviceOptions, FileOptions, LanguageTag, Seed, Sources, Text, as_list
from zhuyi.config.schema import Assignments, Duration, Schema, flag
from zhuyi.config.tasks import TASKS
from zhuyi.errors import InputError, require


def _parse_base(value: object) -> object:
    """Convert the base model to a string. A path becomes absolute, so it is never taken for a name on the Hub."""
    if value == "":
        raise InputError("--base takes a model's folder, or its name on Hugging Face.")
    return str(Path(value).absolute()) if isinstance(value, os.PathLike) else value


BUDGETS = ("time", "epochs", "steps")
"""The options that set the length of a run. At most one may be given."""


class RunOptions(FileOptions, DeviceOptions):
    """The options that `train`, `compare` and `resume` share."""

    time: Duration | None = Field(None, gt=0, description="Time budget for the whole command, as in 90s, 5m or 2h.")
    epochs: float | None = Field(None, gt=0, description="Number of training epochs.")
    steps: int | None = Field(None, ge=1, description="Number of training steps (optimizer updates).")
    save_every: Duration | None = Field(None, gt=0, description="Time between checkpoints; by default 1m.")
    tensorboard: bool = Field(False, description="Also write the learning curves into the folder for TensorBoard.")
    quiet: bool = Field(False, description="Print only warnings and errors.")

    @model_validator(mode="after")
    def _check_one_budget(self) -> Self:
        given = [flag(name) for name in BUDGETS if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"Give one budget, not {' and '.join(given)}.")
        return self

    @model_validator(mode="after")
    def _check_tensorboard_is_installed(self) -> Self:
        if self.tensorboard:
            require("tensorboard", "tensorboard", "--tensorboard")
        return self


class NewRunOptions(RunOptions):
    """The options that `train` and `compare` share."""

    out: Path = Field(description="Output folder for the model.")
    valid: Sources = Field([], description="Validation set; by default it is split off the training data.")
    tokens: Literal["subwords", "characters", "words"] | None = Field(
        None, description="Tokenization; by default subwords, though classify and tag may choose otherwise."
    )
    source_lang: LanguageTag | None = Field(
        None, description="Source language; by default detected from file names, column headers or the script."
    )
    target_lang: LanguageTag | None = Field(
        None, description="Target language, detected in the same way. It also selects BLEU's tokenizer."
    )
    seed: Seed = Field(0, description="Random seed for weight initialization, batch order and dropout.")
    set: Assignments = Field({}, description="Set a hyperparameter, as KEY=VALUE; for example dropout=0.1.")
    overwrite: bool = Field(False, description="Replace zhuyi's own files in the output folder.")
    dry_run: bool = Field(False, description="Print the data report and the training plan, and do not train.")

    @property
    def languages(self) -> tuple[str | None, str | None]:
        """The source and the target language as they are given, with any script or region."""
        return self.source_lang, self.target_lang


FINETUNE_OPTIONS = ("lora", "freeze_layers", "freeze_embeddings")
"""The fine-tuning options of `train` that are also keys of `--set`."""


class TrainOptions(NewRunOptions):
    """The options of `train`."""

    arch: str | None = Field(
        None,
        description="Architecture to train from scratch; by default the first listed. "
        + " ".join(f"For {task}: {', '.join(TASKS[task].presets)}." for task in ("translate", "generate", "classify")),
    )
    config: Path | None = Field(None, description="A JSON or TOML file of settings, such as a run's settings.json.")
    base: Annotated[str, BeforeValidator(_parse_base)] | None = Field(
        None, description="Pretrained model to fine-tune: a folder, or a name on Hugging Face. It is not modified."
    )
    lora: int | None = Field(None, ge=1, description="With --base: train only LoRA adapters of this rank.")
    freeze_layers: int | None = Field(
        None, ge=0, description="With --base: freeze the embeddings and this many lower layers."
    )
    freeze_embeddings: bool = Field(False, description="With --base: freeze the embeddings.")
    prompt: Text | None = Field(
        None, description="With --base: prefix for each input, in place of the base model's prompt."
    )
    replay: Sources = Field(
        [], description="With --base: a translator's old data, to mix in so that it is not forgotten."
    )

    @model_validator(mode="after")
    def _check_finetuning_has_base(self) -> Self:
        if self.base:
            return self
        for name in sorted(self.model_fields_set & {*FINETUNE_OPTIONS, "prompt", "replay"}):
            if getattr(self, name) is not False and getattr(self, name) != []:
                raise InputError(f"{flag(name)} is for fine-tuning, so it needs --base MODEL.")
        return self


class ExportOptions(Schema):
    """The options of `export`."""

    out: Path = Field(description="Output folder.")
    format: Literal["transformers", "ctranslate2"] = Field("transformers", description="Library to export for.")
    overwrite: bool = Field(False, description="Replace an earlier export in the folder, and leave other files alone.")


class CompareOptions(NewRunOptions):
    """The options of `compare`."""

    arch: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [],
        description="An architecture to train, optionally with its own settings, as in luong:cell=gru,score=dot. By "
        "default the task's usual ones, such as seq2seq, bahdanau, luong, gnmt and transformer.",
    )
    seeds: int = Field(
        1, ge=1, le=100, description="Train each model with this many seeds, from --seed on, and report their mean."
    )
    baseline: str | None = Field(None, description="The --arch to test the others against; by default the best.")
    test: Sources = Field([], description="Test set; by default the validation set.")
    out: Path = Field(description="Output folder for the models and the report.")
    time: Duration | None = Field(None, gt=0, description="Time budget for each model, as in 90s, 5m or 2h.")
    beam: int = Field(5, ge=1, description="Beam size on the test set; 1 is greedy decoding.")
    label_lang: Literal["en", "zh"] = Field("en", description="Language of the report.")


class ResumeOptions(RunOptions):
    """The options of `resume`."""

    data: Sources = Field([], description="Resume with these training files, which may be moved, changed or new.")
    valid: Sources = Field([], description="Resume with these validation files, which may be moved or new.")
    saved_data: bool = Field(
        False, description="Resume with the cached copy of the data, even if its files have changed."
    )
