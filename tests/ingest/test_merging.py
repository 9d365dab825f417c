"""The order and merging of readings, without servers."""

import json
from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from radiofix.ingest.buffer import Elements, ReorderBuffer, Watermark
from radiofix.ingest.metrics import IngestMetrics
from radiofix.ingest.operators import Merging
from radiofix.ingest.watermarks import Watermarks

T0 = 1_700_000_000_000
MERGE_MS = 500
MIB = 1 << 20


def items(readings, partition=0, first_offset=0, fetched_s=0.0, arrival_ms=None):
    """From (device, receiver, ms after T0) triples."""
    device, receiver, time_ms = (np.array(column, object) for column in zip(*readings, strict=True))
    count, time_ms = len(readings), T0 + time_ms.astype(np.int64)
    return Elements(
        device=device,
        value=receiver,
        device_hash=np.array([hash(each) for each in device]),
        value_hash=np.array([hash(each) for each in receiver]),
        rssi_dbm=np.full(count, -70, np.float32),
        time_ms=time_ms,
        arrival_ms=time_ms if arrival_ms is None else np.full(count, T0 + arrival_ms),
        fetched_s=np.full(count, fetched_s),
        partition=np.full(count, partition),
        offset=first_offset + np.arange(count),
        size=np.full(count, 100),
    )


class Merger:
    def __init__(self):
        self.buffer, self.operator = ReorderBuffer(MERGE_MS), Merging(MERGE_MS, IngestMetrics())

    def release(self, watermark=None):
        """(device, ms after T0, receivers) for each scan."""
        released = self.buffer.release(watermark or Watermark())
        scans = map(json.loads, self.operator.pack(released).values if released else ())
        return [(scan["device"], scan["time"] - T0, "".join(sorted(scan["rssi"]))) for scan in scans]

    def merge(self, readings, **details):
        self.buffer.add(items(readings, **details))
        return self.release()


def test_a_scan_ends_after_the_interval_or_when_a_receiver_repeats():
    readings = [
        ("t", "c", 499),
        ("t", "a", 0),
        ("t", "b", 20),
        ("t", "d", 500),
        ("t", "d", 600),
        ("t", "a", 700),
    ]
    assert Merger().merge(readings) == [("t", 499, "abc"), ("t", 500, "d"), ("t", 700, "ad")]


def test_readings_wait_until_their_scans_first_is_due_and_hold_back_the_commit():
    merger = Merger()
    merger.buffer.add(items([("t", "a", 0), ("u", "a", 0)], partition=0, first_offset=7, fetched_s=1.0))
    merger.buffer.add(items([("t", "b", 300), ("t", "b", 900)], partition=2, first_offset=40, fetched_s=2.0))
    assert merger.release(Watermark(fetched_s=0.5)) == []
    assert merger.buffer.first_offsets() == {0: 7, 2: 40}
    assert sorted(merger.release(Watermark(fetched_s=1.5))) == [("t", 300, "ab"), ("u", 0, "a")]
    assert merger.buffer.first_offsets() == {2: 41}


def test_a_slow_receiver_is_folded_in_and_a_very_late_one_keeps_its_time():
    merger = Merger()
    merger.merge([("t", "a", 60_000)])
    assert merger.merge([("t", "b", 57_000)]) == [("t", 60_000, "b")]
    assert merger.merge([("t", "c", 1_000)]) == [("t", 1_000, "c")]


def test_after_30_s_arrival_stands_in_for_a_wrong_clock_but_not_for_an_upload_of_old_readings():
    merger, hour_ms = Merger(), 3_600_000
    for second in range(40):
        now_ms = hour_ms + 1000 * second
        merger.merge([("t", "a", now_ms)])
        ((_, wrong_clock_ms, _),) = merger.merge([("t", "b", now_ms - hour_ms)], arrival_ms=now_ms)
        ((_, upload_ms, _),) = merger.merge([("t", "c", 60_000 * second)], arrival_ms=now_ms)
        assert wrong_clock_ms == (now_ms if second >= 30 else now_ms - hour_ms)
        assert upload_ms == 60_000 * second


@given(
    st.lists(
        st.tuples(st.sampled_from("tuv"), st.sampled_from("abcdef"), st.integers(0, 400)),
        min_size=1,
        max_size=200,
        unique_by=lambda r: (r[0], r[2]),
    ),
    st.randoms(use_true_random=False),
    st.sampled_from([0, 64 * MIB]),
)
def test_a_backlog_gives_the_same_scans_however_its_partitions_are_fetched(drawn, random, other_bytes):
    readings = sorted(((device, receiver, 37 * tick) for device, receiver, tick in drawn), key=lambda r: r[2])
    unread = {p: [each for each in readings if ord(each[1]) % 4 == p] for p in range(4)}
    merger, watermarks, scans, now_s = Merger(), Watermarks(MERGE_MS), [], 0.0
    while any(unread.values()):
        now_s += 0.01
        skipped = watermarks.to_skip(other_bytes)
        partition = random.choice([p for p in unread if unread[p] and p not in skipped])
        count = random.randint(1, 30)
        fetch = items(unread[partition][:count], partition, fetched_s=now_s - 1)
        del unread[partition][:count]
        watermarks.note_lags({p: len(rest) for p, rest in unread.items()}, now_s)
        watermarks.advance(partition, fetch.time_ms, fetch.arrival_ms, now_s)
        merger.buffer.add(fetch)
        scans += merger.release(watermarks.current(now_s, other_bytes))

    def by_device(scans):
        return sorted(scans, key=lambda scan: scan[0])

    assert by_device(scans) == by_device(Merger().merge(readings))
    assert Counter((d, r) for d, _, heard in scans for r in heard) == Counter(r[:2] for r in readings)


def test_an_offline_partition_or_a_full_memory_does_not_stop_the_rest():
    watermarks = Watermarks(MERGE_MS)
    watermarks.note_lags({0: 0, 1: None}, 0.0)
    assert watermarks.current(0.0, 0).time_ms < T0 < watermarks.current(0.0, 300 * MIB).time_ms
    watermarks.note_lags({0: 0, 1: None}, 11.0)
    assert watermarks.current(11.0, 0).time_ms > T0
