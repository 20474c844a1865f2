"""Finding a checkpoint's files in a local folder or on the Hugging Face Hub, and downloading each on first use."""

import contextlib
import functools
import logging
import re
import time
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

from zhuyi.console import say, shortened
from zhuyi.data.files import similar_path
from zhuyi.errors import InputError, warn
from zhuyi.pretrained.retries import requested_wait, response_of, with_retries
from zhuyi.storage.atomic import write_atomic
from zhuyi.storage.checkpoint_files import CONFIG, Files
from zhuyi.version import __version__

_REPO_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_REVISION = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)
_COMMIT_HASH = re.compile("[0-9a-f]{40}")
# These models are older than the Hub's namespaces, and are known everywhere by their bare names.
_LEGACY_OWNERS = {
    r"gpt2(-(medium|large|xl))?": "openai-community",
    r"t5-(small|base|large)": "google-t5",
    r"bert-(base|large)-((multilingual-)?(un)?cased|chinese)": "google-bert",
    r"distilgpt2|distilroberta-base|distilbert-base-(multilingual-)?(un)?cased(-[\w-]+)?": "distilbert",
    r"(xlm-)?roberta-(base|large)": "FacebookAI",
}
_TIMEOUT_SECONDS = 10
_ACCESS_DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


def pretrained_files(name: str | Path) -> Files | None:
    """Return the files of a checkpoint's folder, or of `owner/model[@revision]` on the Hub; None for any other name."""
    path = Path(name).expanduser()
    if path.exists():
        is_checkpoint = (path / CONFIG).exists() and not (path / "zhuyi.json").exists()
        return Files(path) if is_checkpoint else None

    repo_id, separator, revision = str(name).partition("@")
    if separator and not _REVISION.fullmatch(revision):
        return None
    for pattern, owner in _LEGACY_OWNERS.items():
        if re.fullmatch(pattern, repo_id):
            return HubFiles(f"{owner}/{repo_id}", revision or None)
    # A mistyped folder's name does not go to the network.
    if isinstance(name, str) and _REPO_ID.fullmatch(repo_id) and not similar_path(path, folders=True):
        return HubFiles(repo_id, revision or None)
    return None


class HubFiles(Files):
    """The files of one commit of a model on the Hub, kept in the cache of `huggingface_hub`.

    A model that is complete in the cache loads without any request.
    """

    def __init__(self, repo_id: str, revision: str | None = None) -> None:
        """Resolve `revision`, which is a branch, a tag or a commit, by fetching the model's config."""
        import huggingface_hub

        self.name = f"{repo_id}@{revision}" if revision else repo_id
        self._hub = huggingface_hub
        self._repo_id = repo_id
        self._revision = revision
        self._network_error: str | None = None
        """Why the Hub cannot be reached. Once it is set, no further request is made."""
        self._skipped_files: list[str] = []
        """The files that may exist, but could not be asked for."""

        snapshot = self._find_config().parent  # The cache names this folder after the commit.
        if revision and _COMMIT_HASH.fullmatch(revision) and snapshot.name != revision:
            raise InputError(f"{self._endpoint} gives the commit {snapshot.name} in the place of {self.name}.")
        super().__init__(snapshot, self.name)
        self._revision = snapshot.name

    def find(self, name: str) -> Path | None:
        """Return a file from the cache or else from the Hub, or None if the model has no such file."""
        marker = self._missing_marker(name)
        cached = self._hub.try_to_load_from_cache(self._repo_id, name, revision=self._revision)
        if cached is None and not marker.exists():
            downloaded = self._download(name)
            if downloaded is not None:
                return downloaded
            if not self._network_error:
                with contextlib.suppress(OSError):
                    marker.parent.mkdir(parents=True, exist_ok=True)
                    write_atomic(marker, "")
        return super().find(name)

    def close(self) -> None:
        """Warn if the Hub could not be asked for optional config files, whose absence may change results."""
        configs = [name for name in self._skipped_files if name.endswith("_config.json")]
        if configs:
            warn(f"{self._endpoint} cannot be reached, so {self} goes without any {' or '.join(configs)} that it has.")

    @property
    def _endpoint(self) -> str:
        return str(self._hub.constants.ENDPOINT)

    def _find_config(self) -> Path:
        try:
            cached = self._hub.try_to_load_from_cache(self._repo_id, CONFIG, revision=self._revision)
        except ValueError:
            raise InputError(f"{self.name} is no folder, and cannot be a name on the Hub.") from None
        path = Path(cached) if isinstance(cached, str) else self._download(CONFIG)
        if path is not None:
            return path
        if self._network_error:
            raise self._lack((CONFIG,))
        sought = "name and revision" if self._revision else "name"
        raise InputError(
            f"{self.name} is no folder, and {self._endpoint} gives no model of that {sought}. "
            "If it is private or gated, set HF_TOKEN."
        )

    def _missing_marker(self, name: str) -> Path:
        """Return the path of the empty file that records that the model has no file of this name.

        `huggingface_hub` keeps such a record only if a server answers exactly as the Hub does.
        """
        return Path(self._hub.constants.HF_ASSETS_CACHE, "zhuyi", "absent", str(self._revision), name)

    def _download(self, name: str) -> Path | None:
        """Download a file into the cache. Return None if it does not exist, or the Hub cannot be reached."""
        if not self._exists_on_hub(name):
            if self._network_error:
                self._skipped_files.append(name)
            return None
        if name == CONFIG:
            say(f"Downloading {self.name} from {self._endpoint}.")
        download = functools.partial(
            self._hub.hf_hub_download,
            self._repo_id,
            name,
            revision=self._revision,
            library_name="zhuyi",
            library_version=__version__,
        )
        started = time.monotonic()
        try:
            with _silence_hub_logging():
                return Path(with_retries(download))
        except Exception as error:  # The HTTP client's errors differ from one release of the library to the next.
            raise InputError(
                f"The download of {name} of {self.name} failed: {_describe_error(error)}. Run the command again."
            ) from None
        finally:
            self.waited += time.monotonic() - started

    def _exists_on_hub(self, name: str) -> bool:
        status = self._http_status(name)
        # Some mirrors deny access to a file that does not exist. So a denial means that the file is missing only if
        # the config is still served, and the denial is repeated.
        if status in _ACCESS_DENIED and name != CONFIG:
            if self._http_status(CONFIG) != HTTPStatus.OK and not self._network_error:
                self._network_error = f"it answers {status}: is HF_TOKEN set?"
            status = self._http_status(name)
        return status == HTTPStatus.OK

    def _http_status(self, name: str) -> int | None:
        """Ask for a file's HTTP status, with a short timeout. With no network, a download would try for minutes."""
        if self._network_error:
            return None
        url = self._hub.hf_hub_url(self._repo_id, name, revision=self._revision)
        try:
            with _silence_hub_logging():
                with_retries(lambda: self._hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS))
        except Exception as error:
            status = getattr(response_of(error), "status_code", None)
            if status in _ACCESS_DENIED or status == HTTPStatus.NOT_FOUND:
                return status
            self._network_error = _describe_error(error)
            return None
        return HTTPStatus.OK

    def _lack(self, names: tuple[str, ...]) -> InputError:
        """Return the error for a required file that is missing, and make the next run ask for it again."""
        for name in names:
            with contextlib.suppress(OSError):
                self._missing_marker(name).unlink()
        if not self._network_error:
            return super()._lack(names)
        return InputError(
            f"{self.name} is no folder, its {names[0]} is not in the cache, and {self._endpoint} cannot be reached "
            f"({self._network_error}). HF_ENDPOINT names a mirror."
        )


@contextlib.contextmanager
def _silence_hub_logging() -> Iterator[None]:
    """Hide the advice of `huggingface_hub` on tokens and retries, which would precede each of zhuyi's messages."""
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _describe_error(error: Exception) -> str:
    response = response_of(error)
    wait = None if response is None else requested_wait(response.headers)
    if wait:
        return f"it answers {response.status_code}, and asks for a wait of {wait:,.0f} s"
    return shortened(str(error) or type(error).__name__, 120).rstrip(".")
