"""Chromium, which can reach nothing but loopback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from tests.support.programs import program
from tests.support.quick import skip_if_quick
from tests.support.serve import Server

FLAGS = [
    "--disable-background-networking",
    "--no-proxy-server",
    # The name under `.test` plays a site that has pointed itself at the user's machine.
    "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=60_000)


@contextmanager
def chromium() -> Iterator[Browser]:
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS) as browser,
    ):
        yield browser


def visit(page: Page, server: Server, path: str) -> None:
    """Follow the link that the server printed, and go on to a page or view."""
    page.goto(server.link)
    page.goto(f"{server.url}/{path}")


def visit_dataset(page: Page, server: Server, folder: object, **fields: object) -> None:
    visit(page, server, f"#dataset?{urlencode({'folder': folder, **fields})}")


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    """One for each file of tests, since Playwright's event loop must not be left running for other kinds of test."""
    skip_if_quick()
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """It shares no storage with any other. No script may throw."""
    with browser.new_page() as page:
        page.set_default_timeout(120_000)
        faults: list[object] = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request",
            lambda request: re.match(r"http://(127.0.0.1|rebound.test):", request.url) or faults.append(request),
        )
        yield page
        assert not faults
