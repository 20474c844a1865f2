"""One use of a task's command: inputs in, results out."""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from zhuyi.cli.app import load
from zhuyi.cli.flags import take
from zhuyi.cli.streams import input_blocks, is_standard_input, json_line, write_blocks, write_pieces
from zhuyi.config.options import TASK_OPTIONS, TextFileOptions
from zhuyi.data.encodings import printable
from zhuyi.errors import InputError, held_warnings, pluralize, warn
from zhuyi.storage.output import LINES, check_output, refuse_inputs
from zhuyi.views.subtitles import subtitle_lines

if TYPE_CHECKING:
    from zhuyi.tasks.continuation import Continuation

Blocks = Iterable[Sequence[Any]]
Record = dict[str, Any]


class Run:
    def __init__(self, task: str, options: dict[str, Any], format: str = LINES) -> None:
        """Check the options and the output file, which gets this `format`, and then load the model."""
        texts, file, self._out, self._as_json = (options[name] for name in ("texts", "file", "out", "as_json"))
        chosen, self._inputs = take(options, TASK_OPTIONS[task]), [*filter(None, [file, options.get("context_file")])]
        TASK_OPTIONS[task].parse(chosen)
        self._overwrite, self._format = bool(options["overwrite"]), format
        if self._out:
            self._inputs += map(Path, filter(os.path.isfile, texts or ()))
            if not texts and is_standard_input(self._out):
                self._inputs.append(self._out)
            check_output(self._out, self._inputs, self._overwrite, format)
        self.is_typed = not texts and not file and sys.stdin.isatty()
        self.blocks = input_blocks(texts or [], file, TextFileOptions.parse(take(options, TextFileOptions)))
        model = load(options["model"], options)

        from zhuyi.tasks.registry import create_task

        self._task = create_task(model, task, chosen)
        if model.feature_extractor:
            self.blocks = self._files([[text] for text in texts] if texts and task == "transcribe" else self.blocks)
        for text in () if model.feature_extractor else filter(os.path.isfile, texts or ()):
            warn(f"{text} is a file's name, and is taken as text. For its lines, use -i {text}.")

    def _files(self, blocks: Blocks) -> Iterator[Sequence[str]]:
        for block in blocks:
            if self._out:
                refuse_inputs(self._out, [Path(name) for name in block if os.path.isfile(name)])  # noqa: PTH113
            yield block

    @property
    def is_plain(self) -> bool:
        """Whether a task that writes gives just one text for an input."""
        return not self._as_json and self._task.options.results == 1

    def write(self, blocks: Blocks | None = None) -> None:
        """A line for each result."""
        self._write_records(self._task.stream(self.blocks if blocks is None else blocks))

    def write_subtitles(self, kind: str) -> None:
        names = list(itertools.chain.from_iterable(self.blocks))
        if len(names) != 1:
            raise InputError(f"A file of subtitles is for one recording, not for {len(names):,}.")
        [[record]] = self._task.stream([names])
        if "error" in record:
            raise InputError(record["error"])
        self._write_lines([subtitle_lines(record["segments"], kind)])

    def write_as_it_comes(self, given: Any, number: int = 1) -> Record | None:
        """One text, with its line breaks. Gives its record, unless the reader has left."""
        records = []

        def pieces() -> Iterator[str]:
            records.append((yield from cast("Continuation[Any]", self._task).pieces(given, number)))

        if self._out:
            self._write_lines([["".join(pieces())]])
        else:
            with held_warnings() as held:  # Until the text's last line has ended.
                write_pieces(pieces())
            for warning in held:
                warn(warning)
        return records[0] if records else None

    def converse(self, remembers: bool, is_live: bool) -> None:
        """Each input is the user's next turn."""

        def replies() -> Iterator[list[Record]]:
            history: list[dict[str, str]] = []
            for number, text in enumerate(itertools.chain.from_iterable(self.blocks), 1):
                messages = [*history, {"role": "user", "content": text}]
                record = self.write_as_it_comes(messages, number) if is_live else self._quietly(messages, number)
                if record is None:
                    return
                if remembers and text.strip():
                    history.append({"role": "user", "content": printable(text)})
                    history.append({"role": "assistant", "content": record["text"]})
                yield [record]

        if is_live:
            list(replies())
        else:
            self._write_records(replies())

    def _quietly(self, given: Any, number: int) -> Record:
        pieces = cast("Continuation[Any]", self._task).pieces(given, number)
        try:
            while True:
                next(pieces)
        except StopIteration as end:
            return cast(Record, end.value)

    def _write_records(self, blocks: Iterable[Iterable[Record]]) -> None:
        task = self._task
        line, errors = json_line if self._as_json or task.needs_records else task.line, []

        def lines(records: Iterable[Record]) -> Iterator[str]:
            for record in records:
                if "error" in record:
                    errors.append(record["error"])
                    warn(record["error"])
                yield from map(line, task.results(record))

        self._write_lines(map(lines, blocks))
        if errors:
            raise InputError(f"{pluralize(len(errors), 'file')} could not be read. Each has a result that is blank.")

    def _write_lines(self, blocks: Iterable[Iterable[str]]) -> None:
        write_blocks(blocks, self._out, [*self._inputs, *self._task.model.files], self._overwrite, self._format)
