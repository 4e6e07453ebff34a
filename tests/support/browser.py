"""A real browser."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import need


@contextmanager
def chromium():
    """The headless shell is the same engine without the window, for much less processor time."""
    program = shutil.which("chromium-headless-shell") or need("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking", "--disable-gpu"]
        )
        yield browser
        browser.close()
