"""Find the data for a resumed run: in the cache, by reading the run's files again, or in files that the user names."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zhuyi.config.options import FileOptions
from zhuyi.config.run_options import ResumeOptions
from zhuyi.config.tasks import task_spec
from zhuyi.console import notifier
from zhuyi.data.corpus import files_among
from zhuyi.data.example import Example
from zhuyi.data.files import size_of
from zhuyi.data.filtering import Selection
from zhuyi.datasets import dataset_for
from zhuyi.datasets.base import EncodingConfig
from zhuyi.errors import InputError, held_warnings, pluralize, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.runs.corrections import encode_run_data
from zhuyi.runs.data import Mask, RunExamples, read_run_examples
from zhuyi.runs.planning import sample_validation
from zhuyi.runs.saved_data import SavedData, data_digest
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import Manifest, read_record
from zhuyi.storage.origin import DataFile, DataProvenance, Locator, Origin, expanded, given_file_options
from zhuyi.storage.run_data import RunData, digests
from zhuyi.text.language_tags import with_given_variants
from zhuyi.training.state import RunState


class _LostDataError(InputError):
    """The run's data is neither in the cache nor in its files."""

    def __init__(self, cause: str, option: str | None = "--data") -> None:
        self.problem = f"{cause}, and the cache has no copy of the data."
        advice = f"Name the files to resume with ({option} FILE, for each)." if option else "Put it back to resume."
        super().__init__(f"{self.problem} {advice}")


class _NewData(NamedTuple):
    """Data that has just been read from files and encoded."""

    saved: SavedData
    examples: RunExamples
    trained_on: Mask
    """Which of the training examples are in the encoded rows."""
    truncated: dict[int, str]
    """The place of each truncated example that has not been reported yet."""


class DataFinder:
    """Finds the data of a run that has begun, even if its files have moved or its cache entry is gone."""

    def __init__(self, folder: ModelFolder, manifest: Manifest, model: LoadedModel, options: ResumeOptions) -> None:
        self.manifest = manifest
        """Updated by `find` if the run switches to other data."""
        self._folder = folder
        self._model = model
        self._options = options
        self._task = task_spec(manifest.task)
        self._dataset = dataset_for(manifest.task)
        self._notify = notifier(options.quiet)

        self._search_folders = [file.parent for file in files_among([*options.data, *options.valid])]
        if options.media:
            self._search_folders.insert(0, options.media.expanduser())
        origin = read_record(folder.origin, Origin)
        self._locate = Locator(expanded(origin.folder), folder.path.absolute(), self._search_folders)
        first = origin.first.moved(self._locate)
        latest = origin.latest.moved(self._locate) if origin.latest else None
        self._origin = origin.model_copy(update={"first": first, "latest": latest})
        self._current = latest or first

    @property
    def _learns_corrections(self) -> bool:
        return bool(self.manifest.tuning and self.manifest.tuning.corrections)

    def find(self, state: RunState) -> SavedData:
        """Return the data to train on. If it differs from the run's own, `state` is moved to a new epoch."""
        options = self._options
        if options.valid or (options.data and self._learns_corrections):
            return self._replace_all_data(state)

        if cached := SavedData.from_cache(self._origin):
            saved = self._check_files(cached)
        else:
            try:
                saved = self.read_again(include_latest=not options.data)
            except InputError:
                if not options.data:
                    raise
                return self._replace_all_data(state)  # The validation set is lost too.

        if options.data:
            return self._replace_training_data(saved, state)
        return saved

    # The run's own data.

    def read_again(self, include_latest: bool = True) -> SavedData:
        """Rebuild the run's data from its files, which must still give the same examples.

        The first files give the validation set. With `include_latest`, those that replaced them are read too.
        """
        first = self._origin.first
        latest = self._origin.latest
        with held_warnings():  # The user saw them when the files were first read.
            files = self._existing_paths(first.files, "--data")
            validation_files = self._existing_paths(first.valid, "--valid")
            self._notify(f"The cache has no copy of the data, so {' and '.join(map(str, files))} will be read again.")
            examples = self._read(files, validation_files, first, quiet=True)
            saved = self._split_and_encode(examples).saved
            self._check_same_data(first, saved.first)

            if latest and include_latest:
                examples = self._read(self._existing_paths(latest.files, "--data"), [], latest, quiet=True)
                saved = self._encode_keeping_validation(examples, saved).saved
                self._check_same_data(latest, saved.current)
        return saved

    def _check_same_data(self, before: DataProvenance, now: DataProvenance) -> None:
        """Raise an error that names the changed file, as far as sizes tell, if two readings gave different data."""
        if now.has_same_data(before):
            return
        files = [*(before.files or ()), *(before.valid or ()), *(before.replay or ())]
        resized = next((file for file in files if file.has_changed), None)
        if resized:
            suspects = [str(expanded(resized.path))]
        else:
            suspects = [str(expanded(file.path)) for file in files]
            if self._model.feature_extractor:
                suspects.append("a file that is listed there")
        raise _LostDataError(f"{' or '.join(suspects)} has changed since training began")

    def _check_files(self, cached: SavedData) -> SavedData:
        """Check that the files behind the cached data are unchanged, and update the paths of those that moved."""
        encoded = cached.encoded
        file_digests = {str(self._locate(Path(name))): digest for name, digest in encoded.files.items()}
        if not (self._options.data or self._options.saved_data):
            _check_unchanged(file_digests)

        # Each validation reads its images or recordings from their files, and not from the cache.
        new_folders = dict.fromkeys(Path(name).parent for name in file_digests if name not in encoded.files)
        validation = self._dataset.relocate_files(encoded.validation, [*self._search_folders, *new_folders])
        media_digests = digests(self._dataset.files(validation))
        changed = [name for name, digest in media_digests.items() if file_digests.get(name, digest) != digest]
        if changed:
            warn(
                f"Validation reads {pluralize(len(changed), 'file')} changed since training began, such as "
                f"{changed[0]}, so its scores are not comparable with the earlier ones."
            )
        encoded = dataclasses.replace(encoded, validation=validation, files=file_digests)
        return dataclasses.replace(cached, encoded=encoded)

    # Data from `--data` and `--valid`.

    def _replace_training_data(self, old: SavedData, state: RunState) -> SavedData:
        """Train on the files of `--data`. The validation set stays, so that scores remain comparable."""
        options = self._options
        languages = with_given_variants(self.manifest.languages, self._current.languages)
        examples = read_run_examples(self._task, options.data, [], options, self._notify, languages)
        self._check_labels(examples)
        new = self._encode_keeping_validation(examples, old)
        if new.saved.current.digest == self._current.digest:
            self._report_same_data()
            return new.saved

        examples.report_dropped(new.truncated, self._encoding_config(examples))
        count = pluralize(int(new.trained_on.sum()), self._dataset.noun)
        self._notify(f"Training on {count}, none of which shares a source with validation.")
        self._switch_to(new, state)
        return new.saved

    def _replace_all_data(self, state: RunState) -> SavedData:
        """Read training and validation data as a new run does, from the files given or else the run's own."""
        options = self._options
        first = self._origin.first
        files = options.data or self._existing_paths(self._current.files, "--data")
        validation_files = options.valid or self._existing_paths(first.valid, "--valid")
        examples = self._read(files, validation_files, first, options.quiet)
        self._check_labels(examples)
        new = self._split_and_encode(examples)
        if new.saved.first.has_same_data(self._current):
            self._report_same_data()
            return new.saved
        if self._learns_corrections:  # Its scores before and after, and its best model, are those of its own data.
            raise InputError(
                f"{self._folder} learns a fixed set of corrections, and these files differ. For others: "
                f"zhuyi train translate FILE --base {self._folder} -o DIR"
            )

        if options.valid or not first.valid or any(file.has_changed for file in first.valid):
            warn(
                "The validation set has changed, so its earlier scores are dropped, and the next validation "
                "chooses the best model afresh."
            )
            state.records = [record for record in state.records if record["split"] != "valid"]
        self._switch_to(new, state)
        earlier_fingerprints = self._folder.read_fingerprints()
        if earlier_fingerprints is None:
            return new.saved
        return dataclasses.replace(new.saved, fingerprints=np.union1d(earlier_fingerprints, new.saved.fingerprints))

    def _report_same_data(self) -> None:
        self._notify(f"These are the {self._dataset.noun}s that the run began with.")

    def _check_labels(self, examples: RunExamples) -> None:
        """Raise an `InputError` if the examples have a label that the model's head lacks."""
        labels = self._dataset.label_names(examples.kept_examples(), self._encoding_config(examples).reads_trees)
        if unknown := set(labels) - set(self._model.labels):
            raise InputError(
                f"The model has no label {min(unknown)!r}. For new labels, train another with --base {self._folder}."
            )

    def _switch_to(self, new: _NewData, state: RunState) -> None:
        """Start a new epoch, and describe the new data in the manifest."""
        state.epoch += 1
        state.cursor = 0
        encoded = new.saved.encoded
        profile = new.examples.extended_profile(self._model, new.trained_on, encoded.training)
        sizes = {"examples": int(new.trained_on.sum()), "validation_examples": len(encoded.validation)}
        training = self.manifest.training | sizes
        self.manifest = self.manifest.model_copy(update={"source_profile": profile, "training": training})

    # Reading and encoding.

    def _existing_paths(self, files: Sequence[DataFile] | None, option: str | None) -> list[Path]:
        """Return the paths of recorded files. If one is gone, the error suggests naming it with `option`."""
        if files is None:
            raise _LostDataError(f"{self._folder} was given its examples from Python or a pipe", option)
        paths = [expanded(file.path) for file in files]
        for path in paths:
            if size_of(path) is None:
                raise _LostDataError(f"{path} is no longer there", option)
        return paths

    def _read(
        self, files: Sequence[Any], validation_files: Sequence[Any], earlier: DataProvenance, quiet: bool
    ) -> RunExamples:
        """Read files with the options of an earlier reading. Options that are given now take precedence."""
        options = FileOptions.parse(earlier.options | given_file_options(self._options))
        replay_files = self._existing_paths(earlier.replay, None)
        languages = earlier.languages, earlier.likely_languages
        return read_run_examples(
            self._task, files, validation_files, options, notifier(quiet), *languages, replay_files
        )

    def _encoding_config(self, examples: RunExamples) -> EncodingConfig:
        limits = FileOptions.parse(examples.reading.options).limit
        return self._model.encoding_config(self.manifest.training_config.max_length, limits)

    def _split_and_encode(self, examples: RunExamples) -> _NewData:
        """Split off a validation set and encode the rest, as the run did at its start."""
        data = encode_run_data(examples, self._encoding_config(examples), self.manifest.tuning)
        count = self.manifest.training.get("validation_examples", len(data.validation))
        saved = SavedData.for_new_run(data, sample_validation(data.validation, count))
        return _NewData(saved, examples, data.trained_on, truncated={})

    def _encode_keeping_validation(self, examples: RunExamples, old: SavedData) -> _NewData:
        """Encode the examples as a training set for the old validation set."""
        dataset = self._dataset
        selection = examples.training
        validation = old.encoded.validation
        replay = old.encoded.replay

        # These may be the run's first files under new names. If so, one of its ways to split them gives its data again.
        candidates = [] if self._origin.latest else [selection.kept, ~examples.held_out()]
        candidates.append(self._not_in_validation(selection, validation))
        for chosen in candidates:
            rows, truncated = examples.encode(selection, chosen & selection.kept, self._encoding_config(examples))
            trained_on = chosen & selection.kept  # Encoding may have dropped more.
            digest = data_digest(dataset, rows, selection.fingerprints[trained_on], [*validation, *replay])
            if digest == self._current.digest:
                break
        if not len(rows):
            raise InputError(f"Nothing is left to train on: all these {dataset.noun}s are the run's validation data.")

        file_digests = examples.file_digests()
        reading = examples.reading.with_digests(digest, file_digests)
        encoded = RunData(rows, validation, digests(dataset.files(validation)) | file_digests, replay=replay)
        fingerprints = np.union1d(old.fingerprints, selection.fingerprints[trained_on])
        if digest == old.first.digest:  # Only the paths have changed.
            first = old.first.model_copy(
                update={"files": reading.files, "options": old.first.options | reading.options}
            )
            saved = SavedData(encoded, fingerprints, old.dropped, first)
        else:
            saved = SavedData(encoded, fingerprints, examples.dropped_lines(), old.first, latest=reading)
        return _NewData(saved, examples, trained_on, truncated)

    def _not_in_validation(self, selection: Selection, validation: Sequence[Example]) -> Mask:
        """Flag the examples that share no source with the validation set, in whole or in part."""
        dataset = self._dataset
        validation_pairs = [dataset.sides(example) for example in validation]
        validation_sources = {source.strip() for source, _ in validation_pairs}
        overlaps = np.array([source in validation_sources for source in selection.sources], bool)
        overlaps |= np.isin(selection.fingerprints, dataset.fingerprints(validation_pairs))
        overlaps |= dataset.find_overlap(selection.sources, validation_sources)
        return ~overlaps


def _check_unchanged(file_digests: Mapping[str, str]) -> None:
    """Raise an `InputError` if one of the files has changed or is gone."""
    now = digests([Path(name) for name in file_digests])
    changed = [name for name, digest in file_digests.items() if now.get(name, "") != digest]
    if not changed:
        return
    first, *others = changed
    message = f"{first} {'has changed' if first in now else 'is no longer there'} since training began"
    if others:
        message += f", like {pluralize(len(others), 'other file')}"
    raise InputError(
        f"{message}. Resume with the cached copy of the data (--saved-data), "
        "or name the training files (--data FILE, for each)."
    )


def dropped_examples(model: LoadedModel) -> list[dict[str, Any]]:
    """List the examples that were left out of a model's training, reading its files again if the cache lacks them."""
    folder = model.folder
    manifest = model.manifest
    if folder is None or manifest is None:
        raise InputError(f"{model.name} was not trained by zhuyi, so nothing was dropped.")
    path = folder.data_files().dropped
    if path.exists():
        content = path.read_bytes()
    elif manifest.data_id is None:  # Format 1 wrote no file if nothing was dropped.
        content = b""
    elif not folder.origin.exists():
        raise InputError(f"The cache has no copy of the data of {model.name}, and {folder.origin} is missing.")
    else:
        try:
            content = DataFinder(folder, manifest, model, ResumeOptions.parse({})).read_again().dropped
        except _LostDataError as error:
            raise InputError(error.problem) from None
    return [json.loads(line) for line in content.splitlines()]
