"""Files that arrive as base64. Images and recordings lie in a temporary folder while their request lasts."""

import base64
import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from zhuyi.errors import InputError
from zhuyi.server.responses import HTTPError

_DATA_URL_PREFIX = re.compile("^data:[^,]{0,200};base64,")


class Uploads(list[Path]):
    """The temporary files of one request, named "input 1", "input 2" and so on."""

    def hide_paths(self, message: str) -> str:
        """Remove the temporary folder from the file names in a message."""
        if not self:
            return message
        return message.replace(str(self[0].parent / "input"), "input")


def decode_upload(content: str, name: str) -> bytes:
    """Decode a file from base64 or from a data URL. An error calls it `name`."""
    encoded = "".join(_DATA_URL_PREFIX.sub("", content).split())
    try:
        return base64.b64decode(encoded, validate=True)
    except ValueError:
        raise HTTPError(f"The {name} must be a file's content in base64, not a path or a URL.") from None


@contextlib.contextmanager
def save_uploads(contents: Sequence[str]) -> Iterator[Uploads]:
    """Decode each base64 string into a temporary file. An `InputError` from the block does not reveal their paths."""
    with tempfile.TemporaryDirectory(prefix="zhuyi-", ignore_cleanup_errors=True) as folder:
        files = Uploads(Path(folder, f"input {number}") for number in range(1, len(contents) + 1))
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(decode_upload(content, file.name))
        try:
            yield files
        except InputError as error:
            raise HTTPError(files.hide_paths(str(error))) from None
