"""A checkpoint's files, from a folder or from the Hub. Each is fetched when it is first asked for."""

import contextlib
import functools
import logging
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from zhuyi.console import say, shortened
from zhuyi.data.files import similar_path
from zhuyi.errors import InputError, warn
from zhuyi.pretrained.retries import requested_wait, response_of, with_retries
from zhuyi.storage.atomic import write_whole
from zhuyi.storage.checkpoint_files import CONFIG, Files
from zhuyi.version import __version__

_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_REVISION = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)
_COMMIT = re.compile("[0-9a-f]{40}")
# These are older than the Hub's owners, and go by their bare names everywhere.
_OWNERS = {
    r"gpt2(-(medium|large|xl))?": "openai-community",
    r"t5-(small|base|large)": "google-t5",
    r"bert-(base|large)-((multilingual-)?(un)?cased|chinese)": "google-bert",
    r"distilgpt2|distilroberta-base|distilbert-base-(multilingual-)?(un)?cased(-[\w-]+)?": "distilbert",
    r"(xlm-)?roberta-(base|large)": "FacebookAI",
}
_SECONDS_TO_ANSWER = 10


class HubFiles(Files):
    """In the Hub's cache, all of one commit. A model that is whole there loads with no word to the network."""

    def __init__(self, repository: str, revision: str | None = None) -> None:
        """`revision` is a branch, a tag or a commit."""
        import huggingface_hub

        name = f"{repository}@{revision}" if revision else repository
        self.name, self._repository, self._hub = name, repository, huggingface_hub
        self._commit = revision
        self._unreachable: str | None = None
        self._unasked: list[str] = []
        try:
            cached = self._hub.try_to_load_from_cache(repository, CONFIG, revision=revision)
        except ValueError:
            raise InputError(f"{name} is no folder, and cannot be a name on the Hub.") from None
        config = Path(cached) if isinstance(cached, str) else self._fetch(CONFIG)
        if config is None and self._unreachable:
            raise self._lack((CONFIG,))
        if config is None:
            sought = "name and revision" if revision else "name"
            raise InputError(
                f"{name} is no folder, and {self._endpoint} gives no model of that {sought}. "
                "If it is private or gated, set HF_TOKEN."
            )
        if revision and _COMMIT.fullmatch(revision) and config.parent.name != revision:
            raise InputError(f"{self._endpoint} gives the commit {config.parent.name} in the place of {name}.")
        super().__init__(config.parent, name)
        self._commit = config.parent.name

    @property
    def _endpoint(self) -> str:
        return str(self._hub.constants.ENDPOINT)

    def find(self, name: str) -> Path | None:
        absent = self._absence(name)
        cached = self._hub.try_to_load_from_cache(self._repository, name, revision=self._commit)
        if cached is None and not absent.exists():
            if (fetched := self._fetch(name)) is not None:
                return fetched
            if not self._unreachable:
                with contextlib.suppress(OSError):
                    absent.parent.mkdir(parents=True, exist_ok=True)
                    write_whole(absent, "")
        return super().find(name)

    def _absence(self, name: str) -> Path:
        """A note that a file does not exist. The library keeps one only if the server says it in just the Hub's way."""
        return Path(self._hub.constants.HF_ASSETS_CACHE, "zhuyi", "absent", str(self._commit), name)

    def _fetch(self, name: str) -> Path | None:
        if not self._is_there(name):
            if self._unreachable:
                self._unasked.append(name)
            return None
        if name == CONFIG:
            say(f"Downloading {self.name} from {self._endpoint}.")
        began = time.monotonic()
        try:
            with _quiet_library():
                options: dict[str, Any] = {"library_name": "zhuyi", "library_version": __version__}
                download = functools.partial(self._hub.hf_hub_download, self._repository, name, revision=self._commit)
                return Path(with_retries(lambda: download(**options)))
        except Exception as error:  # Those of the HTTP client differ from one release of the library to the next.
            raise InputError(
                f"The download of {name} of {self.name} failed: {_reason(error)}. Run the command again."
            ) from None
        finally:
            self.waited += time.monotonic() - began

    def _is_there(self, name: str) -> bool:
        status = self._status(name)
        # Some mirrors refuse a file that does not exist. So that counts only if it is said twice, and not of all.
        if status in (401, 403) and name != CONFIG:
            if self._status(CONFIG) != 200:
                self._unreachable = self._unreachable or f"it answers {status}: is HF_TOKEN set?"
            status = self._status(name)
        return status == 200

    def _status(self, name: str) -> int | None:
        """Ask for a file's HTTP status, with a short timeout. With no network, a download would try for minutes."""
        if self._unreachable:
            return None
        url = self._hub.hf_hub_url(self._repository, name, revision=self._commit)
        try:
            with _quiet_library():
                with_retries(lambda: self._hub.get_hf_file_metadata(url, timeout=_SECONDS_TO_ANSWER))
        except Exception as error:
            status = getattr(response_of(error), "status_code", None)
            if status not in (401, 403, 404):
                self._unreachable = _reason(error)
                return None
            return status
        return 200

    def _lack(self, names: tuple[str, ...]) -> InputError:
        for name in names:  # The next run asks again.
            with contextlib.suppress(OSError):
                self._absence(name).unlink()
        if not self._unreachable:
            return super()._lack(names)
        return InputError(
            f"{self.name} is no folder, its {names[0]} is not in the cache, and {self._endpoint} cannot be reached "
            f"({self._unreachable}). HF_ENDPOINT names a mirror."
        )

    def close(self) -> None:
        if settings := [name for name in self._unasked if name.endswith("_config.json")]:
            warn(f"{self._endpoint} cannot be reached, so {self} goes without any {' or '.join(settings)} that it has.")


@contextlib.contextmanager
def _quiet_library() -> Iterator[None]:
    """Its advice on tokens and retries would come before each of our own messages."""
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _reason(error: Exception) -> str:
    if (response := response_of(error)) is not None and (wait := requested_wait(response.headers)):
        return f"it answers {response.status_code}, and asks for a wait of {wait:,.0f} s"
    return shortened(str(error) or type(error).__name__, 120).rstrip(".")


def pretrained_files(name: str | Path) -> Files | None:
    """Return the files of a checkpoint's folder, or of `owner/model[@revision]` on the Hub; None for any other name."""
    path = Path(name).expanduser()
    if path.exists():
        return Files(path) if (path / CONFIG).exists() and not (path / "zhuyi.json").exists() else None
    repository, has_revision, revision = str(name).partition("@")
    if has_revision and not _REVISION.fullmatch(revision):
        return None
    for pattern, owner in _OWNERS.items():
        if re.fullmatch(pattern, repository):
            return HubFiles(f"{owner}/{repository}", revision or None)
    if isinstance(name, str) and _HUB_NAME.fullmatch(repository) and not similar_path(path, folders=True):
        return HubFiles(repository, revision or None)
    return None
