"""The data that a run goes on with: the cache's copy, its own files read again, or other files."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zhuyi.config.options import FileOptions
from zhuyi.config.run_options import ResumeOptions
from zhuyi.console import notifier
from zhuyi.data.corpus import files_among
from zhuyi.data.files import size_of
from zhuyi.datasets import DATASETS
from zhuyi.datasets.base import EncodingConfig
from zhuyi.errors import InputError, held_warnings, pluralize, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.runs import planning
from zhuyi.runs.data import Chosen, RunExamples, read_run_examples
from zhuyi.runs.saved_data import SavedData, data_digest
from zhuyi.runs.tokenize import profile
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import Manifest, read_record
from zhuyi.storage.origin import DataFile, Locator, Origin, Reading, expanded, given_file_options
from zhuyi.storage.run_data import RunData, digests
from zhuyi.training.state import RunState


class _LostDataError(InputError):
    """The data is neither in the cache nor in its files."""

    def __init__(self, fault: str, option: str = "--data") -> None:
        self.fault = f"{fault}, and the cache has no copy of the data."
        super().__init__(f"{self.fault} Name the files to go on with ({option} FILE, for each).")


class _Encoded(NamedTuple):
    """Data that has just been read and encoded."""

    saved: SavedData
    texts: RunExamples
    learnt: Chosen
    """Which of the training examples the rows are of."""
    shortened: dict[int, str]


class DataFinder:
    """Finds the data of a run that has begun, wherever that is now."""

    def __init__(self, folder: ModelFolder, manifest: Manifest, model: LoadedModel, options: ResumeOptions) -> None:
        self.manifest = manifest
        """It follows the data, if `to_resume` has taken other data."""
        self._folder, self._model, self._options = folder, model, options
        self._dataset, self._notify = DATASETS[manifest.task], notifier(options.quiet)
        recorded = read_record(folder.origin, Origin)
        self._hints = [file.parent for file in files_among([*options.data, *options.valid])]
        if options.media:
            self._hints.insert(0, options.media.expanduser())
        self._locate = Locator(expanded(recorded.folder), folder.path.absolute(), self._hints)
        latest = recorded.latest and recorded.latest.moved(self._locate)
        self._origin = recorded.model_copy(update={"first": recorded.first.moved(self._locate), "latest": latest})

    def to_resume(self, state: RunState) -> SavedData:
        """Give the data to train on. If that is not the run's own, the `state` begins a new epoch."""
        options = self._options
        if options.valid:
            return self._split_anew(state)
        if cached := SavedData.from_cache(self._origin):
            saved = self._checked(cached)
        else:
            try:
                saved = self.read_again(with_latest=not options.data)
            except InputError:
                if not options.data:
                    raise
                return self._split_anew(state)
        return self._with_given_files(saved, state) if options.data else saved

    def read_again(self, with_latest: bool = True) -> SavedData:
        """Make the run's data again from its files, which must give the same examples."""
        first, latest = self._origin.first, self._origin.latest
        with held_warnings():  # They were given when the files were first read.
            files, valid = self._paths(first.files, "--data"), self._paths(first.valid, "--valid")
            self._notify(f"The cache has no copy of the data, so {' and '.join(map(str, files))} will be read again.")
            saved = self._split(self._read(files, valid, first, quiet=True)).saved
            self._require_same(first, saved.first)
            if latest and with_latest:
                files = self._paths(latest.files, "--data")
                saved = self._beside_validation(self._read(files, [], latest, quiet=True), saved).saved
                self._require_same(latest, saved.latest or saved.first)
        return saved

    def _require_same(self, before: Reading, now: Reading) -> None:
        if now.has_same_data(before):
            return
        files = [*(before.files or ()), *(before.valid or ())]
        resized = [file for file in files if file.has_changed]
        names = [str(expanded(file.path)) for file in resized[:1] or files]
        if self._model.feature_extractor and not resized:
            names.append("a file that is listed there")
        raise _LostDataError(f"{' or '.join(names)} has changed since training began")

    def _checked(self, saved: SavedData) -> SavedData:
        """Check the files behind the cache's copy for changes, and follow those that have moved."""
        files = {str(self._locate(Path(name))): digest for name, digest in saved.encoded.files.items()}
        if not (self._options.data or self._options.saved_data):
            _require_unchanged(files)
        new_folders = dict.fromkeys(Path(name).parent for name in files if name not in saved.encoded.files)
        validation = self._dataset.found_again(saved.encoded.validation, [*self._hints, *new_folders])
        now = digests(self._dataset.files(validation))
        if changed := [name for name, digest in now.items() if files.get(name, digest) != digest]:
            warn(
                f"Validation reads {pluralize(len(changed), 'file')} changed since training began, such as "
                f"{changed[0]}, so its scores do not compare with the earlier ones."
            )
        return dataclasses.replace(saved, encoded=RunData(saved.encoded.training, validation, files))

    def _with_given_files(self, old: SavedData, state: RunState) -> SavedData:
        """Train on the files of `--data`. The examples of validation stay, so that scores compare with earlier ones."""
        options = self._options
        texts = read_run_examples(self._dataset, options.data, [], options, self._notify, self.manifest.languages)
        self._require_known_labels(texts)
        new = self._beside_validation(texts, old)
        if (new.saved.latest or new.saved.first).digest == self._current.digest:
            self._notify(f"These are the {self._dataset.noun}s that the run began with.")
        else:
            texts.report_losses(new.shortened, self._coding(texts))
            count = pluralize(int(new.learnt.sum()), self._dataset.noun)
            self._notify(f"Training on {count}, none of which shares a source with validation.")
            self._take_other_data(new, state)
        return new.saved

    def _split_anew(self, state: RunState) -> SavedData:
        """Read training and validation data as a new run does, from the files given or else the run's own."""
        options, first = self._options, self._origin.first
        files = options.data or self._paths(self._current.files, "--data")
        valid = options.valid or self._paths(first.valid, "--valid")
        texts = self._read(files, valid, first, options.quiet)
        self._require_known_labels(texts)
        new = self._split(texts)
        if new.saved.first.has_same_data(self._current):
            self._notify(f"These are the {self._dataset.noun}s that the run began with.")
            return new.saved
        if options.valid or not first.valid or any(file.has_changed for file in first.valid):
            warn(
                f"Validation has other {self._dataset.noun}s from here on, so its earlier scores are dropped, and the "
                "next validation chooses the model anew."
            )
            state.records = [record for record in state.records if record["split"] != "valid"]
        self._take_other_data(new, state)
        if (earlier := self._folder.read_fingerprints()) is None:
            return new.saved
        return dataclasses.replace(new.saved, fingerprints=np.union1d(earlier, new.saved.fingerprints))

    @property
    def _current(self) -> Reading:
        return self._origin.latest or self._origin.first

    def _paths(self, files: Sequence[DataFile] | None, option: str) -> list[Path]:
        if files is None:
            raise _LostDataError(f"{self._folder} was given its examples from Python or a pipe", option)
        paths = [expanded(file.path) for file in files]
        for path in paths:
            if size_of(path) is None:
                raise _LostDataError(f"{path} is no longer there", option)
        return paths

    def _read(self, files: Sequence[Any], valid: Sequence[Any], like: Reading, quiet: bool) -> RunExamples:
        """Read files with the options of an earlier reading, under any that are given now."""
        options = FileOptions.parse(like.options | given_file_options(self._options))
        return read_run_examples(
            self._dataset, files, valid, options, notifier(quiet), like.languages, like.likely_languages
        )

    def _coding(self, texts: RunExamples) -> EncodingConfig:
        return self._model.encoding_config(
            self.manifest.training_config.max_length, FileOptions.parse(texts.reading.options).limit
        )

    def _split(self, texts: RunExamples) -> _Encoded:
        """Take validation from the texts, and encode the rest, as the run did at its start."""
        split = texts.split(texts.held_out(), self._coding(texts))
        count = self.manifest.training.get("validation_examples", len(split.validation))
        encoded = RunData(split.training, planning.affordable(split.validation, count), texts.digests())
        fingerprints = texts.training.fingerprints[split.learnt]
        saved = SavedData.of(self._dataset, encoded, fingerprints, texts.dropped(), texts.reading)
        return _Encoded(saved, texts, split.learnt, {})

    def _beside_validation(self, texts: RunExamples, old: SavedData) -> _Encoded:
        """Encode texts to train on, leaving out the old validation examples, or just what the run left out at first."""
        dataset, selection, validation = self._dataset, texts.training, old.encoded.validation
        held = {dataset.sides(example)[0].strip() for example in validation}
        fresh = np.array([source not in held for source in selection.sources], bool)
        fresh &= ~np.isin(selection.fingerprints, dataset.fingerprints(map(dataset.sides, validation)))
        apart = fresh & ~dataset.overlapping(selection.sources, held)
        choices = [apart] if self._origin.latest else [selection.kept, ~texts.held_out(), apart]
        for chosen in choices:
            rows, shortened = texts.encode(selection, chosen & selection.kept, self._coding(texts))
            learnt = chosen & selection.kept
            digest = data_digest(dataset, rows, selection.fingerprints[learnt], validation)
            if digest == self._current.digest:
                break
        if not len(rows):
            raise InputError(f"Nothing is left to train on: all these {dataset.noun}s are the run's validation data.")

        files = texts.digests()
        first, latest = old.first, texts.reading.with_digests(digest, files)
        encoded = RunData(rows, validation, digests(dataset.files(validation)) | files)
        fingerprints = np.union1d(old.fingerprints, selection.fingerprints[learnt])
        saved = SavedData(encoded, fingerprints, texts.dropped(), first, latest)
        if digest == first.digest:  # They are the first files, in another place.
            first = first.model_copy(update={"files": latest.files, "options": first.options | latest.options})
            saved = dataclasses.replace(saved, dropped=old.dropped, first=first, latest=None)
        return _Encoded(saved, texts, learnt, shortened)

    def _require_known_labels(self, texts: RunExamples) -> None:
        examples = texts.training.examples(texts.training.kept)
        if new := sorted({*self._dataset.outputs(examples, self._coding(texts).reads_trees)} - {*self._model.labels}):
            raise InputError(
                f"The model has no label {new[0]!r}. For new labels, train another with --base {self._folder}."
            )

    def _take_other_data(self, new: _Encoded, state: RunState) -> None:
        """Begin a new epoch, and describe the new data in the manifest."""
        model, encoded = self._model, new.saved.encoded
        state.epoch, state.cursor = state.epoch + 1, 0
        wider = model.profile and model.profile | profile(
            new.texts.training, new.learnt, encoded.training, model.source
        )
        sizes = {"examples": int(new.learnt.sum()), "validation_examples": len(encoded.validation)}
        changes = {"source_profile": wider, "training": self.manifest.training | sizes}
        self.manifest = self.manifest.model_copy(update=changes)


def dropped_examples(model: LoadedModel) -> list[dict[str, Any]]:
    """List the examples that were left out of a model's training, reading its files again if the cache lacks them."""
    folder, manifest = model.folder, model.manifest
    if folder is None or manifest is None:
        raise InputError(f"{model.name} was not trained by zhuyi, so nothing was dropped.")
    path = folder.data_files().dropped
    if path.exists():
        content = path.read_bytes()
    elif manifest.data_id is None:  # Format 1 had no list if it was empty.
        content = b""
    elif not folder.origin.exists():
        raise InputError(f"The cache has no copy of the data of {model.name}, and {folder.origin} is missing.")
    else:
        try:
            content = DataFinder(folder, manifest, model, ResumeOptions.parse({})).read_again().dropped
        except _LostDataError as error:
            raise InputError(error.fault) from None
    return [json.loads(line) for line in content.splitlines()]


def _require_unchanged(files: dict[str, str]) -> None:
    now = digests([Path(name) for name in files])
    changed = [name for name, digest in files.items() if now.get(name, "") != digest]
    if changed:
        fault = "has changed" if changed[0] in now else "is no longer there"
        others = f", like {pluralize(len(changed) - 1, 'other file')}" if changed[1:] else ""
        raise InputError(
            f"{changed[0]} {fault} since training began{others}. Go on with the cache's copy of the data "
            "(--saved-data), or name the training files (--data FILE, for each)."
        )
