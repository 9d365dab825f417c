"""A simulated hospital: 5,000 tags and 2,000 phones, two worker groups, one Redis and one API."""

import json
import re
from dataclasses import replace
from urllib.request import urlopen

import numpy as np

import radiofix
from radiofix.simulator import BLE, WIFI, Crowd, hospital
from tests.support import read_topic


def test_tags_and_phones_share_one_map(cli, settings):
    cli.run("simulate", "--scene", "hospital", "--out", ".")
    for survey, model in (("survey", "phones"), ("tags-survey", "tags")):
        radiofix.train(cli.folder / f"{survey}.parquet", cli.folder / model, model="radio-map")

    of_tags = replace(settings, group=f"{settings.group}-tags", scans_topic=f"{settings.scans_topic}-tags")
    common = ("--site", "site.toml", "--metrics-port", 0)
    workers = [
        cli.start("worker", model, *common, settings=s)
        for model, s in (("phones", settings), ("tags", of_tags))
    ]
    ingest = cli.start("ingest", "--port", 0, settings=of_tags)
    serve = cli.start("serve", "--site", "site.toml", "--port", 0, settings=settings)
    for worker in workers:
        worker.wait_for("Ready")
    url = serve.wait_until(lambda: re.search(r"Live map: (\S+)/", serve.output()), "the map")[1]

    def get(path):
        with urlopen(url + path, timeout=60) as answer:
            return json.load(answer)

    assert (
        "Sent 42,000 scans"
        in cli.run("simulate", "--scene", "hospital", "--seconds", 6, settings=settings).stdout
    )
    ingest.wait_until(
        lambda: sum(floor["devices"] for floor in get("/v1/occupancy")["floors"]) == 7000, "7,000 devices"
    )

    fixes = {fix["device"]: fix for fix in get("/v1/devices?limit=10000")["fixes"]}
    for name, radio, count in (("phone", WIFI, 2000), ("tag", BLE, 5000)):
        crowd = Crowd(hospital(radio), count, name=name)
        own = [fixes[device] for device in crowd.devices]
        xy, floor = crowd.truth(np.arange(count), np.array([fix["time"] for fix in own]))
        errors_m = np.linalg.norm([(fix["x"], fix["y"]) for fix in own] - xy, axis=1)
        floor_hits = np.mean(np.array(crowd.world.floors)[floor] == [fix["floor"] for fix in own])
        print(f"{name}s: mean error {errors_m.mean():.2f} m, floor hits {floor_hits:.1%}")
        assert errors_m.mean() < 4
        assert floor_hits > 0.95
        assert {fix["model"] for fix in own} == {radiofix.load(cli.folder / f"{name}s").id}

    assert get("/v1/devices/Pump%201")["device"] == "tag-1"
    events = [json.loads(record.value()) for record in read_topic(settings, settings.events_topic)]
    assert {event["device"].partition("-")[0] for event in events} == {"phone", "tag"}
    assert not read_topic(settings, settings.rejects_topic)
