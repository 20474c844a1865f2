"""Retrying a request that the Hub answers with "too many requests" or a server error."""

import contextlib
import email.utils
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from zhuyi.console import say

Result = TypeVar("Result")
_BACKOFF_SECONDS = (0.5, 1, 2)
_MAX_WAIT_SECONDS = 60


def response_of(error: BaseException | None) -> Any:
    """Return the HTTP response behind an error, if there was one. The Hub's library wraps some errors in others."""
    while error is not None and getattr(error, "response", None) is None:
        error = error.__cause__
    return getattr(error, "response", None)


def requested_wait(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that the server asks for, in `Retry-After` or in the `RateLimit` of a spent quota."""
    retry_after = headers.get("retry-after", "").strip()
    if retry_after.isdecimal():
        return int(retry_after)
    with contextlib.suppress(ValueError):
        return max(0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time())
    quota = re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("ratelimit", ""))
    return int(quota[1]) if quota else None


def with_retries(request: Callable[[], Result]) -> Result:
    """Make the request, and again after a 429 or a 5xx, unless the server asks for a wait of over a minute."""
    for backoff in _BACKOFF_SECONDS:
        try:
            return request()
        except Exception as error:  # The HTTP client's errors differ from one release of the library to the next.
            response = response_of(error)
            if response is None or not (response.status_code == 429 or response.status_code >= 500):
                raise
            wait = max(backoff, requested_wait(response.headers) or 0)
            if wait > _MAX_WAIT_SECONDS:
                raise
            say(f"The Hub answers {response.status_code}. Trying again in {wait:.2g} s.")
            time.sleep(wait)
    return request()
