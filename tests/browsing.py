"""Real Chromium, for tests and benchmarks."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

PROGRAMS = "chromium", "chromium-browser", "google-chrome"
LAPTOP, TABLET = {"width": 1440, "height": 900}, {"width": 820, "height": 1180}
# Names under .test stand for other sites, served from loopback. No other name resolves.
RESOLVER = "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--no-proxy-server",
    f"--host-resolver-rules={RESOLVER}",
]


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    assert program, f"these tests need a browser: one of {', '.join(PROGRAMS)}"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        # Chromium's sandbox does not start as root, which scripts/isolated.sh makes everyone.
        sandbox = os.geteuid() != 0
        yield playwright.chromium.launch(
            executable_path=program, args=FLAGS, chromium_sandbox=sandbox
        )


# Not for the session: while playwright is open, its event loop bars asyncio.run in this thread.
@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser):
    """A laptop's. An exception that the page's scripts do not catch fails the test."""
    with browser.new_context(viewport=LAPTOP) as context:
        opened, errors = context.new_page(), []
        opened.on("pageerror", lambda error: errors.append(str(error)))
        yield opened
    assert not errors
