"""The tutorial, followed as written, and the examples of the pages on the site file and the API."""

import json
import re
import shlex
import signal
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect

from infra.services import Redis, free_port
from radiofix.service.clock import now_ms
from radiofix.settings import Settings
from radiofix.site.site import read_site
from radiofix.tables import read_survey
from tests.support import skip_if_unavailable, wait_until
from tests.test_docs import ROOT, blocks
from tests.web.support import PUMP, Stack, fix, ids

TUTORIAL = ROOT / "docs/tutorial.md"


def test_the_tutorial_ends_with_a_tracked_device(settings, cli, tmp_path, page):
    lines = "".join(blocks(TUTORIAL, "sh")).splitlines()
    get_plan, survey, stand, train, worker, serve, live, where = (shlex.split(line)[1:] for line in lines)
    places = [tuple(map(float, xy)) for xy in re.findall(r"`([\d.]+) ([\d.]+)`", TUTORIAL.read_text())]
    assert len(places) == 6

    def open_page(command, script):
        server = cli.start(*command, "--port", 0, settings=settings)
        page.goto(server.wait_until(lambda: re.search(r"http://\S+", server.output()))[0])
        expect(page.locator(".link")).to_have_text("Live")
        wait_until(lambda: page.evaluate(f"import('/static/{script}').then(page => page.stage.hasPlan)"))
        return server

    def click(x, y):
        """As a user finds a place: by the pointer's readout."""
        corners = np.array([[500, 200], [1100, 500]])
        read = []
        for pixel in corners.tolist():
            page.mouse.move(*pixel)
            read.append(
                [float(each) for each in re.findall(r"-?[\d.]+", page.locator("#pointer").inner_text())]
            )
        pixel = (
            corners[0] + (np.array([x, y]) - read[0]) * np.diff(corners, axis=0)[0] / np.diff(read, axis=0)[0]
        )
        page.mouse.click(*pixel.tolist())

    def scans_arrive(manner):
        expect(page.locator("#step-title")).to_have_text(re.compile(rf"{manner}: ([5-9]|\d\d+) scans"))

    cli.run(*get_plan)
    (tmp_path / "site.toml").write_text(blocks(TUTORIAL, "toml")[0])
    surveying = open_page(survey, "survey.js")
    expect(page.locator("#step-title")).to_have_text("Waiting for scans")
    page.locator("#seconds").fill("600")  # each stand ends once it has enough, however slow the machine
    for number, (x, y) in enumerate(places):
        phone = cli.start(*stand[:-3], x, y, 1, settings=settings)
        phone.wait_for("Sending")
        if number == 0:
            page.locator("#devices .row", has_text="My phone").click()
            page.locator("#walk").click()
            expect(page.locator("#step-title")).to_have_text("Click where you start")
            click(30, 15)  # a mistake: this leg is saved, and undone
            scans_arrive("Walking")
            click(40, 15)
            page.locator("#stop").click()
            expect(page.locator("#scans")).not_to_have_text("0")
            expect(page.locator("#stop")).to_be_disabled()
            page.locator("#undo").click()
            expect(page.locator("#scans")).to_have_text("0")
            page.locator("#stand").click()
            expect(page.locator("#step-title")).to_have_text("Click where you stand")
        click(x, y)
        scans_arrive("Standing")
        expect(page.locator("#covered")).not_to_have_text("0%")
        page.locator("#stop").click()
        expect(page.locator("#stop")).to_be_disabled()
        phone.stop(signal.SIGINT)
    assert surveying.stop(signal.SIGINT) == 0
    labelled = np.array(list(dict.fromkeys(map(tuple, read_survey(tmp_path / "survey.jsonl").xy.tolist()))))
    assert labelled == pytest.approx(np.array(places), abs=0.3)

    surveyed_ms = now_ms()
    cli.run(*train)
    working = cli.start(*worker, settings=settings)
    cli.start(*live, settings=settings)
    open_page(serve, "map.js")

    def in_place():
        found = json.loads(cli.run(*where, "--json", settings=settings, check=False).stdout or "{}")
        # The worker first goes through the survey's own scans, which are older.
        return found.get("time", 0) > surveyed_ms and np.hypot(found["x"] - 8, found["y"] - 7.5) < 4

    working.wait_until(in_place, "a fix near the phone")
    page.get_by_label("Find a device").fill("my phone")
    page.locator("#results .row", has_text="My phone").click()
    expect(page.locator("#facts")).to_contain_text("South corridor")


def test_the_site_files_example(tmp_path):
    (tmp_path / "site.toml").write_text(blocks(ROOT / "docs/site.md", "toml")[0])
    (tmp_path / "assets.csv").write_text("id,name,type\n")
    site = read_site(tmp_path / "site.toml")
    assert [zone.within for zone in site.zones] == [(), ("ward-b",)]
    assert (len(site.aps), site.names[PUMP], site.types) == (2, "pump 12", {"me": "phone"})


def test_the_redis_rights_that_the_api_page_lists(site_file):
    with (
        skip_if_unavailable(),
        Redis() as server,
        closing(Stack(Settings(redis=server.url), site_file)) as stack,
    ):
        stack.store(fix(PUMP))
        stack.run(stack.redis.execute_command(*blocks(ROOT / "docs/api.md", "redis")[0].split()))
        stack.settings = Settings(redis=server.url.replace("//", "//radiofix-api:PASSWORD@"))
        client = stack.serve()
        assert client.devices() == [client.where(PUMP)]
        assert stack.request("/v1/aps") == (200, [])
        assert stack.request(f"/v1/devices/{PUMP}", "DELETE")[0] == 503
        stack.run(stack.redis.execute_command("ACL", "SETUSER", "radiofix-api", "+@write"))
        assert client.forget(PUMP)


def test_the_apis_examples(settings, cli, site_file):
    page, port = ROOT / "docs/api.md", free_port()
    cli.start("ingest", "--port", port, settings=settings).wait_for(f":{port}")
    with closing(Stack(settings, site_file)) as stack:
        stack.store(fix(PUMP, 5, 4, zone="ward"))
        stack.serve()
        for path in re.findall(r"curl 'http://127.0.0.1:8080(.*)'", page.read_text()):
            assert PUMP in str(stack.request(path))
        code = (
            blocks(page, "python")[0].replace("http://127.0.0.1:8080", stack.url).replace("8081", str(port))
        )
        names = {}
        exec(code, names)
    assert (names["receipt"].accepted, ids(names["nearby"])) == (1, [PUMP])
