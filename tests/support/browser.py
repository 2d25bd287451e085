"""A real browser, which can reach nothing but the file that it is shown."""

import shutil

import pytest

from tests.support.needs import require

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def show():
    """A function that opens a file, and fails if the page asks for anything else or logs an error."""
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    require("Chromium", path, "put chromium or google-chrome on PATH")
    with (
        api.sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_OFFLINE) as running,
    ):

        def open_page(file, width=1200, **settings):
            page = running.new_page(viewport={"width": width, "height": 600}, offline=True, **settings)
            requests, faults = [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", lambda message: faults.append(message.text))
            page.goto(file.as_uri(), timeout=120_000)
            assert requests == [file.as_uri()] and faults == []
            assert page.locator("script, img, iframe, a, object").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield open_page
