"""The options of the calls that train or export a model."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from zhuyi.config.options import DeviceOptions, FileOptions, Language, LanguageTag, Seed, Sources, Text, as_list
from zhuyi.config.schema import Assignments, Duration, Schema, flag
from zhuyi.config.tasks import TASKS
from zhuyi.errors import InputError
from zhuyi.languages import require_language


def _name(value: object) -> object:
    if value == "":
        raise InputError("--base takes a model's folder, or its name on Hugging Face.")
    return str(Path(value).absolute()) if isinstance(value, os.PathLike) else value


BUDGETS = ("time", "epochs", "steps")


class RunOptions(FileOptions, DeviceOptions):
    """What `train` and `resume` share."""

    time: Duration | None = Field(None, gt=0, description="Budget for the whole command, as in 90s, 5m or 2h.")
    epochs: float | None = Field(None, gt=0, description="Budget in passes over the data.")
    steps: int | None = Field(None, ge=1, description="Budget in updates of the weights.")
    save_every: Duration | None = Field(None, gt=0, description="Time between checkpoints; by default 1m.")
    quiet: bool = Field(False, description="Print only warnings and errors.")

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        given = [flag(name) for name in BUDGETS if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"Give one budget, not {' and '.join(given)}.")
        return self


class NewRunOptions(RunOptions):
    """What `train` and `compare` share."""

    out: Path = Field(description="The folder for the model.")
    valid: Sources = Field([], description="Validation data; by default some examples are held out.")
    tokens: Literal["subwords", "characters", "words"] | None = Field(
        None, description="What a token is; by default subwords, but see the docs for classify and tag."
    )
    source_lang: Language | None = Field(None, description="By default from file names, headers or the script.")
    target_lang: LanguageTag | None = Field(None, description="The same for the target; it chooses BLEU's tokenizer.")
    seed: Seed = Field(0, description="Seeds the weights, the order of batches and dropout.")
    set: Assignments = Field({}, description="Change a setting, as KEY=VALUE; for example dropout=0.1.")
    overwrite: bool = Field(False, description="Replace zhuyi's own files in the folder.")
    dry_run: bool = Field(False, description="Stop after the report on the data and the plan.")

    @property
    def languages(self) -> tuple[str | None, str | None]:
        return self.source_lang, self.target_lang and require_language(self.target_lang)


TUNING_FLAGS = ("lora", "freeze_layers", "freeze_embeddings")
"""The options of `train` that are settings too."""


class TrainOptions(NewRunOptions):
    arch: str | None = Field(
        None,
        description="The architecture; by default the first. "
        + " ".join(f"For {task}: {', '.join(TASKS[task].presets)}." for task in ("translate", "generate", "classify")),
    )
    config: Path | None = Field(None, description="A JSON or TOML file of settings, such as a run's settings.json.")
    base: Annotated[str, BeforeValidator(_name)] | None = Field(
        None, description="Fine-tune this model: a folder, or a name on Hugging Face. It is never changed."
    )
    lora: int | None = Field(None, ge=1, description="With --base: train only an update of this rank to each matrix.")
    freeze_layers: int | None = Field(
        None, ge=0, description="With --base: leave the embeddings and this many lower layers as they are."
    )
    freeze_embeddings: bool = Field(False, description="With --base: leave the embeddings as they are.")
    prompt: Text | None = Field(None, description="With --base: put this before each input, not the base's prompt.")

    @model_validator(mode="after")
    def _tuning_needs_base(self) -> Self:
        given = self.model_fields_set
        for name in sorted(() if self.base else given & {*TUNING_FLAGS, "prompt"}):
            if getattr(self, name) is not False:
                raise InputError(f"{flag(name)} is for fine-tuning, so it needs --base MODEL.")
        return self


class ExportOptions(Schema):
    out: Path = Field(description="The folder to write.")
    format: Literal["transformers", "ctranslate2"] = Field(
        "transformers", description="The library that is to load it."
    )
    overwrite: bool = Field(False, description="Replace an earlier export in the folder, and leave other files alone.")


class CompareOptions(NewRunOptions):
    arch: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [],
        description="A model to train, perhaps with settings of its own, as in luong:cell=gru,score=dot. "
        "By default the line of the task's models, such as seq2seq, bahdanau, luong, gnmt and transformer.",
    )
    test: Sources = Field([], description="The data to score on; by default those of validation.")
    out: Path = Field(description="The folder for the models and the report.")
    time: Duration | None = Field(None, gt=0, description="Budget for each model, as in 90s, 5m or 2h.")
    beam: int = Field(5, ge=1, description="Width of beam search on the test data. 1 is greedy.")
    label_lang: Literal["en", "zh"] = Field("en", description="Language of the report.")


class ResumeOptions(RunOptions):
    data: Sources = Field([], description="Go on with these training files: moved, changed or new ones.")
    valid: Sources = Field([], description="Go on with these validation files: moved or new ones.")
    saved_data: bool = Field(
        False, description="Go on with the cache's copy of the data, though its files have changed."
    )
