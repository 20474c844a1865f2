import os
import shutil

import pytest

from tests.support import need


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    need(os.environ.get("ZHUYI_ALL_TESTS"), "it needs a browser; ZHUYI_ALL_TESTS=1 runs it")
    need(program, "Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright  # The tests of figures run without it.

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
