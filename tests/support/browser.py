import contextlib
import os
import shutil

import pytest

WIDTH = 360


@contextlib.contextmanager
def chromium_page():
    """A page of a phone's width, and a list of its errors, dialogs and the addresses it asks."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("needs chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        page, events = browser.new_page(viewport={"width": WIDTH, "height": 700}), []
        for name in ("console", "pageerror", "dialog", "request"):
            page.on(name, lambda event: events.append(getattr(event, "url", event)))
        yield page, events
        assert page.evaluate("document.documentElement.scrollWidth") <= WIDTH
