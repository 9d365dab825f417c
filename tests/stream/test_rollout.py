"""Changing the model of running workers."""

import asyncio
import shutil
from dataclasses import replace

import pytest

from radiofix.errors import RadiofixError
from radiofix.models.estimator import Training
from radiofix.models.folder import WEIGHTS, load_model, read_files, save_model
from radiofix.models.model import fit_model
from radiofix.store.connection import open_redis_async
from radiofix.store.keys import Keys
from radiofix.store.releases import KEPT, Release, ReleaseStore, open_release_store
from tests.rig import assert_none_applied_twice, under_traffic
from tests.support import wait_until


@pytest.fixture
def new_folder(small_survey, tmp_path):
    save_model(fit_model(small_survey, "knn", {"neighbours": 2}, Training()), tmp_path / "new")
    return tmp_path / "new"


async def publish_unchecked(settings, model_id, folder):
    async with open_release_store(settings) as store:
        await store.publish(Release(model_id, "knn", "x", 1), read_files(folder))


def test_publish_refuse_roll_back_and_restart(rig, cli, new_folder, tmp_path):
    old_id, new_id = load_model(rig.folder).id, load_model(new_folder).id

    def models(*arguments, **options):
        return cli.run("models", *arguments, settings=rig.settings, **options)

    def served(worker):
        rig.send(1)
        rig.wait_fresh(worker)
        return {fix["model"] for fix in rig.stored().values()}

    def listed():
        return [line[:10].split() + line[21:31].split() for line in models("list").stdout.splitlines()[1:]]

    worker = rig.start().wait_ready()
    assert served(worker) == {old_id}
    assert "no earlier model" in models("rollback", check=False).stderr
    with under_traffic(rig, 40):
        assert "Workers serving it: 1" in models("publish", new_folder).stdout
    assert served(worker) == {new_id}
    assert listed() == [["*", new_id, "1"], [old_id, "0"]]
    assert b'"trusted":true' in rig.redis.get(rig.keys.releases(rig.settings.group))
    history = rig.read(rig.settings.fixes_topic)
    assert sorted((fix["device"], fix["time"]) for fix in history) == sorted(
        zip(rig.devices[: rig.sent], rig.times_ms, strict=False)
    )
    assert_none_applied_twice(worker)
    assert worker.metric("events_total", type="lost") == 0

    damaged = shutil.copytree(rig.folder, tmp_path / "damaged")
    (damaged / WEIGHTS).write_bytes(b"cut short")
    assert "is damaged" in models("publish", damaged, check=False).stderr
    assert served(worker) == {new_id}

    models("rollback")
    assert served(worker) == {old_id}

    # One that is damaged on its way is refused by the worker itself.
    asyncio.run(publish_unchecked(rig.settings, "0bad0bad", damaged))
    worker.child.wait_until(lambda: worker.metric("model_refused") == 1)
    assert served(worker) == {old_id}
    models("rollback", new_id)
    assert worker.metric("model_refused") == 0

    releases = rig.keys.releases(rig.settings.group)
    rig.redis.delete(releases, rig.keys.model(rig.settings.group, new_id))
    wait_until(lambda: rig.redis.exists(releases), "the worker to publish its model again")
    assert worker.child.stop() == 0
    shutil.rmtree(new_folder)
    worker = rig.start()
    assert served(worker) == {new_id}
    assert f"Not using model {old_id}" in worker.child.output()

    assert worker.child.stop() == 0
    rig.redis.delete(releases)
    rig.start().child.wait_for(f"last ran the published model {new_id}")


def test_another_sites_model_and_another_sites_worker_are_refused(rig, cli, small_survey, tmp_path):
    def publish(*options):
        return cli.run("models", "publish", *options, settings=rig.settings, check=False)

    def start_other_site():
        other = replace(rig.settings, scans_topic=f"{rig.settings.group}.other")
        return cli.run("worker", rig.folder, "--metrics-port", 0, settings=other, check=False)

    elsewhere = replace(small_survey.scans, aps=[f"mall-{ap}" for ap in small_survey.scans.aps])
    save_model(fit_model(replace(small_survey, scans=elsewhere), "knn", {}, Training()), tmp_path / "mall")
    worker = rig.start().wait_ready()
    assert "is reading topic" in start_other_site().stderr
    assert "shares 0 of its 12 APs" in publish("mall").stderr
    worker.child.wait_until(lambda: worker.metric("model_refused") == 0)
    rig.send(1)
    rig.wait_fresh(worker)
    assert worker.child.stop() == 0

    assert "holds the tracks of topic" in start_other_site().stderr
    assert publish(rig.folder, "--force").returncode == 0
    assert "shares 0 of its 12 APs" in publish("mall").stderr


async def test_only_the_latest_few_are_kept_and_a_rollback_finds_the_one_before(redis_settings):
    async with open_redis_async(redis_settings) as redis:
        store, keys = ReleaseStore(redis, redis_settings), Keys(redis_settings.redis_prefix)
        for name in "abcdefg":
            await store.publish(Release(name, "knn", name, 1), {"model.json": name.encode()})
        assert await redis.exists(*(keys.model(redis_settings.group, name) for name in "abcdefg")) == KEPT
        assert [(await store.roll_back()).current_id for _ in range(2)] == ["f", "e"]
        await store.publish(Release("h", "knn", "h", 1), {"model.json": b"h"})
        assert (await store.roll_back()).current_id == "e"
        with pytest.raises(RadiofixError, match="no model a"):
            await store.roll_back("a")
