import polars as pl

import radiofix
from benchmarks.ingest_accuracy import errors_m
from tests.support import require


def test_real_ble_packets_sent_as_reports_are_located_within_5_percent_of_locate(
    kafka_address, shared_data, tmp_path
):
    require("mosquitto")
    require("redis-server")
    site = shared_data / "sites" / "office-ble"
    radiofix.train(site / "survey.parquet", tmp_path / "model", model="knn")
    # The benchmark sends every walk. This takes the first few.
    walks = pl.read_parquet(site / "test.parquet")
    walks.filter(pl.col("device").is_in(walks["device"].head(4000).implode())).write_parquet(
        tmp_path / "walks.parquet"
    )
    offline, through_kafka, through_mqtt = errors_m(
        kafka_address, tmp_path / "model", tmp_path / "walks.parquet"
    ).values()
    assert max(through_kafka, through_mqtt) < 1.05 * offline < 2.5
