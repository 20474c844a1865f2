"""What the tasks whose inputs are files share. A file that cannot be read keeps its place, and the rest is done."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from zhuyi.data.batching import Vectors
from zhuyi.data.media import Floats, Unreadable
from zhuyi.errors import InputError
from zhuyi.inference.flags import FLAGS
from zhuyi.search.state import Hypothesis
from zhuyi.tasks.base import LINE_BREAKS, Record, Replay
from zhuyi.tasks.generative import GenerativeTask, Options
from zhuyi.tokenization.base import SpecialTokens, Tokens
from zhuyi.views.axis import Axis

Result = TypeVar("Result")
FILES_AT_ONCE = 32
WARNS_OF = FLAGS.keys() - {"unreadable"}  # That one's record has an `error`, which names the file.


def path_of(given: object) -> Path | None:
    """None for a blank line."""
    if not isinstance(given, str | os.PathLike):
        kind = "two texts" if isinstance(given, tuple) else type(given).__name__
        raise InputError(f"An image or a recording is given by its file's name, not as {kind}.")
    return Path(os.path.expanduser(given)) if str(given).strip() else None  # noqa: PTH111 (Path raises on ~nobody.)


def each_file(inputs: Sequence[Any], work: Callable[[Path], Result]) -> Iterator[tuple[Result | None, Record]]:
    """What the `work` makes of each, if it can; and the start of its record."""
    for path in map(path_of, inputs):
        record: Record = {"file": path and str(path)}
        try:
            result = work(path) if path else None
        except Unreadable as error:
            result, record = None, record | {"error": str(error), "flags": ["unreadable"]}
        yield result, record


def require_read(records: Sequence[Record]) -> None:
    """A score that left some files out would not compare with any other."""
    if errors := [record["error"] for record in records if "error" in record]:
        raise InputError(f"{len(errors):,} of the {len(records):,} files cannot be scored. {errors[0]}")


def traced_file(given: object) -> Path:
    if (path := path_of(given)) is None:
        raise InputError("Give the name of the file to trace.")
    return path


class MediaToTextTask(GenerativeTask[Options]):
    warns_of = WARNS_OF

    def text(self, hypothesis: Hypothesis) -> str:
        return LINE_BREAKS.sub(" ", self.model.target.decode(hypothesis.tokens).strip())

    def replay_sensed(self, vectors: Floats, axis: Axis, target: str | None) -> Replay:
        if target is None:
            written = self.model.target.spelt(self.generator.write(Vectors.of([vectors]), [(1, 0)])[0][0].tokens)
        else:
            self.check_traceable(written := self.model.target.locate(self.prompt + target.strip()))
        frame = SpecialTokens(self.generator.lead, self.generator.target_frame.after)
        return Replay(Tokens.special([0] * len(axis.labels)), written.framed(frame), apply_frontend=(vectors, axis))
