import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.executables import find_executable
from tests.e2e.explorer_page import ExplorerPage

TIMEOUT_MS = 30_000
CHROMIUM_OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, because Playwright keeps an event loop running, which would break async tests."""
    executable_path = find_executable("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_OFFLINE_FLAGS)


@pytest.fixture
def explorer(browser, shared_server):
    """A new tab. An unexpected console error, or a request to another origin, fails the test."""
    with browser.new_context(viewport={"width": 960, "height": 720}, reduced_motion="reduce") as context:
        context.set_default_timeout(TIMEOUT_MS)
        explorer_page = ExplorerPage(context.new_page(), shared_server.url)
        yield explorer_page
    assert explorer_page.unexpected_errors == []
    assert explorer_page.external_urls == []
