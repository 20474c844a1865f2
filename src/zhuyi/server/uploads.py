"""Images and recordings come in a request as base64, and lie in a scratch folder while it lasts."""

import base64
import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from zhuyi.errors import InputError
from zhuyi.server.responses import HTTPError


class Uploads(list[Path]):
    def told(self, message: str) -> str:
        """With each file called by its place in the request."""
        return message.replace(str(self[0].parent / "input"), "input") if self else message


@contextlib.contextmanager
def uploaded(contents: Sequence[str]) -> Iterator[Uploads]:
    with tempfile.TemporaryDirectory(prefix="zhuyi-", ignore_cleanup_errors=True) as folder:
        files = Uploads(Path(folder, f"input {number}") for number in range(1, len(contents) + 1))
        for file, content in zip(files, contents, strict=True):
            try:
                plain = "".join(re.sub("^data:[^,]{0,200};base64,", "", content).split())
                file.write_bytes(base64.b64decode(plain, validate=True))
            except ValueError:
                raise HTTPError(f"The {file.name} must be a file's content in base64, not a path or a URL.") from None
        try:
            yield files
        except InputError as error:
            raise HTTPError(files.told(str(error))) from None
