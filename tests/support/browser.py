"""Chromium, which can reach nothing but loopback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from tests.support.programs import program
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


@pytest.fixture
def page() -> Iterator[Page]:
    """A browser for each test, since Playwright's event loop must not outlive it. No script may throw."""
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        faults: list[object] = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request",
            lambda request: re.match(r"http://(127.0.0.1|rebound.test):", request.url) or faults.append(request),
        )
        yield page
        assert not faults
