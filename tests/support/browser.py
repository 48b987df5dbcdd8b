"""Pages in a real Chromium, which can reach nothing but loopback and the disk."""

import contextlib
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
_CLOSED = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        arguments = [_CLOSED, "--no-proxy-server", "--disable-quic", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)


class Report:
    """A store's report, which keeps its errors and its requests."""

    def __init__(self, browser, store, width=1280):
        self.folder, self.errors, self.requests = (store / "report").as_uri(), [], []
        self.page = page = browser.new_page(viewport={"width": width, "height": 900})
        page.set_default_timeout(90_000)  # The tests share the processor.
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda m: m.type == "error" and self.errors.append(m.text))
        page.on("dialog", lambda dialog: self.errors.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, **state):
        self.page.goto(f"{self.folder}/index.html#{urlencode(state)}")
        return self.settled()

    def settled(self):
        self.page.wait_for_function("document.body.dataset.shown === location.hash")
        return self.page

    def rows(self, selector):
        """A table's rows, as dicts of text."""
        cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        header, *rows = self.settled().eval_on_selector_all(f"{selector} tr", cells)
        return [dict(zip(header, row, strict=False)) for row in rows]

    def traces(self, plot):
        return self.settled().evaluate(f"document.getElementById('plot-{plot}').data")

    def saved(self, selector):
        """The path of the file that a click saves."""
        with self.settled().expect_download() as download:
            self.page.click(selector)
        return download.value.path()

    def alert(self):
        return " ".join(self.settled().locator("[role=alert]").all_inner_texts())

    def assert_clean(self):
        """No error has been seen, and nothing outside the report has been asked for."""
        assert not self.errors and not self.page.locator("[role=alert]").all_inner_texts()
        assert all(url.startswith((self.folder, "data:", "blob:")) for url in self.requests)
