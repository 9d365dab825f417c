"""The live map's frame rate in headless Chromium, with no GPU: `python -m benchmarks.map`.

All the simulated devices are on one floor and in view, and each moves once a second.
"""

import click
import numpy as np
from playwright.sync_api import Browser, expect, sync_playwright

from benchmarks.api import served
from benchmarks.harness import print_table
from infra.services import find_program

_FRAMES = """ms => new Promise(done => {
    const times = [];
    const frame = now => times.push(now) && now - times[0] < ms ? requestAnimationFrame(frame) : done(times);
    requestAnimationFrame(frame);
})"""


def measure(browser: Browser, devices: int, seconds: float) -> tuple[str, ...]:
    with served(devices, devices, 1, devices) as (port, *_):
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#on-floor")).to_have_text(f"{devices:,}", timeout=60_000)
        expect(page.get_by_role("status")).to_have_text("Live", timeout=60_000)
        page.evaluate(_FRAMES, 2000)
        frames_ms = np.diff(page.evaluate(_FRAMES, 1000 * seconds))
        page.close()
    return f"{devices:,}", f"{1000 / frames_ms.mean():.0f}", f"{np.percentile(frames_ms, 99):.0f}"


@click.command(help=__doc__)
@click.option("--devices", "crowds", multiple=True, default=(100, 2_000, 10_000))
@click.option("--seconds", default=8.0)
def main(crowds: tuple[int, ...], seconds: float) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"))
        header = ("Devices", "Frames a second", "p99 frame ms")
        print_table(
            "The map at 1440 × 900", header, (measure(browser, devices, seconds) for devices in crowds)
        )


if __name__ == "__main__":
    main()
