import os
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from infra.services import Unavailable
from tests.support import require, skip_if_unavailable
from tests.web.support import SITE, Stack


@pytest.fixture
def site_file(tmp_path):
    (tmp_path / "site.toml").write_text(SITE)
    return tmp_path / "site.toml"


@pytest.fixture
def stack(redis_settings, site_file):
    with closing(Stack(redis_settings, site_file)) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    """Closed after each module: while it is open, Playwright owns this thread's event loop."""
    from playwright.sync_api import expect, sync_playwright

    chromium = require("chromium")
    expect.set_options(timeout=60_000)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium)) as launched,
    ):
        yield launched


@pytest.fixture
def new_page(browser):
    """Opens tabs that share nothing. The test fails if a script throws or asks anything of another server."""
    faults = []

    def open_tab(phone=False, **options):
        size = {"width": 360, "height": 560} if phone else {"width": 1280, "height": 720}
        tab = browser.new_page(viewport=size, has_touch=phone, is_mobile=phone, **options)
        tabs.callback(tab.close)
        tab.set_default_timeout(60_000)
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("request", lambda asked: "//127.0.0.1:" in asked.url or faults.append(asked.url))
        tab.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        return tab

    with ExitStack() as tabs:
        yield open_tab
    assert not faults


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture(scope="session")
def barriers():
    """A function that lists axe-core's serious and critical findings on a page."""
    folders = [Path(__file__).parents[2] / "node_modules", *os.environ.get("NODE_PATH", "").split(os.pathsep)]
    scripts = [script for folder in folders if (script := Path(folder, "axe-core/axe.min.js")).is_file()]
    with skip_if_unavailable():
        if not scripts:
            raise Unavailable("npm install --no-save axe-core")

    def find(page):
        page.evaluate(f"() => {{ if (!window.axe) {{ {scripts[0].read_text()} }} }}")
        violations = page.evaluate("axe.run({ resultTypes: ['violations'] })")["violations"]
        serious = [each for each in violations if each["impact"] in ("serious", "critical")]
        return [
            (each["id"], node["html"], node["failureSummary"]) for each in serious for node in each["nodes"]
        ]

    return find
