"""Serve the built book on the loopback address, and open it in headless Chromium.

Build the book first. ``CHROMIUM`` names the browser if it is not on the path, and ``BOOK_HTML``
names the book's folder if it is not ``_build/html``.
"""

import functools
import http.server
import os
import shutil
import threading
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def book():
    folder = Path(os.environ.get("BOOK_HTML", Path(__file__).parents[2] / "_build" / "html"))
    if not (folder / "index.html").exists():
        pytest.exit(f"There is no book in {folder}. Run `make book` first.", returncode=1)
    return folder.resolve()


@pytest.fixture(scope="session")
def site(book):
    handler = functools.partial(QuietHandler, directory=book)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="session")
def browser():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.exit("Chromium is not on the path. Install it, or set CHROMIUM.", returncode=1)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def faults():
    """What went wrong in the browser. The test fails unless this is empty at its end."""
    found = []
    yield found
    assert not found, "\n".join(found)


@pytest.fixture
def page(browser, site, faults):
    """A tab the size of a phone. A request for anything outside the book is stopped unsent."""

    def refuse(route):
        faults.append(f"outside request: {route.request.url}")
        route.abort()

    def listen(message):
        if message.type == "error":
            faults.append(f"console error: {message.text} {message.location['url']}")

    with browser.new_context(viewport={"width": 375, "height": 800}, has_touch=True) as context:
        context.route(lambda url: not url.startswith((site, "file:")), refuse)
        tab = context.new_page()
        tab.on("console", listen)
        tab.on("pageerror", lambda error: faults.append(f"script error: {error}"))
        yield tab
