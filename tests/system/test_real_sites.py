"""Real recordings through `train`, `replay` and the worker: Redis ends up holding what `locate` gives."""

import json
import os

import polars as pl
import pytest
import redis

from radiofix.store.keys import Keys

# Whole Wi-Fi scans, and single BLE packets. The other sites and `cnn-gpr` take minutes to train:
# RADIOFIX_TEST_SITES=library:cnn-gpr,mall:auto chooses any.
CASES = os.environ.get("RADIOFIX_TEST_SITES", "library:auto,office-ble:knn").split(",")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("case", CASES)
def test_replayed_fixes_equal_locates(cli, settings, shared_data, case):
    name, kind = case.split(":")
    site = shared_data / "sites" / name
    cli.run("train", site / "survey.parquet", "--out", "model", "--model", kind)
    worker = cli.start("worker", "model", "--metrics-port", 0, settings=settings)
    cli.run("locate", "model", site / "test.parquet", "--out", "fixes.parquet")
    cli.run("replay", site / "test.parquet", settings=settings)

    located = pl.read_parquet(cli.folder / "fixes.parquet").sort("time", maintain_order=True)
    last = located.group_by("device").last().drop_nulls("x")
    assert len(last) > 0.99 * located["device"].n_unique()
    client, keys = (
        redis.Redis.from_url(settings.redis),
        map(Keys(settings.redis_prefix).position, last["device"]),
    )
    keys, fields = list(keys), ("x", "y", "floor", "accuracy")
    expected = [pytest.approx(row, abs=0.011) for row in last.select(fields).to_dicts()]

    def stored():
        return [fix and {field: json.loads(fix)[field] for field in fields} for fix in client.mget(keys)]

    worker.wait_until(lambda: stored() == expected, "locate's fixes")
