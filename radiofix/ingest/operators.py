"""What a relay does with a topic: merge its reports, or re-key its scans. Each unpacks, then packs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from radiofix.engine.admission import CLOCK_JUMP_MS
from radiofix.ingest.buffer import Released
from radiofix.ingest.metrics import IngestMetrics
from radiofix.ingest.sink import Outgoing
from radiofix.signals.arrays import Bools, Float32s, Int64s, Texts, row_of_each
from radiofix.signals.scans import Scans
from radiofix.signals.wire import CLOCK_SLACK_MS, Decoded, ReportDecoder, ScanDecoder, encode_scans

FOLD_MS = 10_000
_MOST_REMEMBERED = 200_000
_ELEMENT_BYTES = 100


class Unpacked(NamedTuple):
    """The columns of `Elements` that depend on the operator."""

    scan: Int64s  # which of the decoded messages each is from
    device: Texts
    value: Texts
    rssi_dbm: Float32s
    size: Int64s


class Rekeying:
    """Messages go on unchanged, in time order, under their device's key."""

    merge_ms = 0

    def __init__(self) -> None:
        self.decoder = ScanDecoder()

    def unpack(self, decoded: Decoded, messages: Sequence[bytes]) -> Unpacked:
        kept = np.array(messages, object)[decoded.rows]
        size = np.fromiter(map(len, kept), np.int64, len(kept)) + _ELEMENT_BYTES
        return Unpacked(np.arange(len(kept)), decoded.scans.device, kept, np.zeros_like(size, "f4"), size)

    def pack(self, released: Released) -> Outgoing:
        scans = released.elements
        return Outgoing(list(map(str.encode, scans.device)), scans.value.tolist(), scans.arrival_ms.tolist())


@dataclass
class _Straggler:
    """A receiver whose readings come too late to fold in."""

    since_ms: int
    behind_ms: int


class Merging:
    """Readings go on as scans, with receivers for APs.

    The worker drops a scan older than its device's last. So that a slow receiver is still heard, a scan up
    to FOLD_MS late takes that last scan's time.
    """

    def __init__(self, merge_ms: int, metrics: IngestMetrics) -> None:
        self.merge_ms = merge_ms
        self.decoder: ScanDecoder = ReportDecoder()
        self._metrics = metrics
        self._last_ms: dict[str, int] = {}
        self._older_last_ms: dict[str, int] = {}
        self._seen: set[int] = set()
        self._older_seen: set[int] = set()
        self._stragglers: dict[str, _Straggler] = {}

    def unpack(self, decoded: Decoded, messages: Sequence[bytes]) -> Unpacked:
        reports = decoded.scans
        device = np.fromiter(map(reports.aps.__getitem__, reports.ap.tolist()), object, len(reports.ap))
        report = row_of_each(reports.indptr)
        repeated = self._repeats([messages[row] for row in decoded.rows.tolist()], reports.time_ms)
        self._metrics.dropped.labels("duplicate").inc(int(repeated.sum()))
        kept = (device != "") & ~repeated[report]
        report = report[kept]
        self._metrics.readings.inc(len(report))
        size = np.full(len(report), _ELEMENT_BYTES)
        return Unpacked(report, device[kept], reports.device[report], reports.rssi_dbm[kept], size)

    def pack(self, released: Released) -> Outgoing:
        readings, starts = released
        indptr = np.append(starts, len(readings))
        device = readings.device[starts]
        arrival_ms = np.maximum.reduceat(readings.arrival_ms, starts)
        time_ms = self._in_order(device, readings.time_ms[indptr[1:] - 1], readings.value[starts], arrival_ms)
        scans = Scans(
            device=device,
            time_ms=time_ms,
            heading_deg=np.full(len(device), np.nan, np.float32),
            indptr=indptr,
            ap=np.arange(len(readings), dtype=np.int32),
            rssi_dbm=readings.rssi_dbm,
            aps=readings.value.tolist(),
        )
        # The worker does not believe a time that is too far after the arrival.
        arrival_ms = np.maximum(arrival_ms, time_ms - CLOCK_SLACK_MS)
        return Outgoing(list(map(str.encode, device)), encode_scans(scans), arrival_ms.tolist())

    def _repeats(self, messages: Sequence[bytes], time_ms: Int64s) -> Bools:
        """A report that is sent again would otherwise be folded in as a new reading."""
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen, self._older_seen = set(), self._seen
        repeated = []
        for digest in map(hash, zip(messages, time_ms.tolist(), strict=True)):
            repeated.append(digest in self._seen or digest in self._older_seen)
            self._seen.add(digest)
        return np.array(repeated, bool)

    def _in_order(self, devices: Texts, time_ms: Int64s, receivers: Texts, arrival_ms: Int64s) -> Int64s:
        if len(self._last_ms) > _MOST_REMEMBERED:
            self._last_ms, self._older_last_ms = {}, self._last_ms
        folded = too_late = 0
        for scan, (device, own_ms) in enumerate(zip(devices, time_ms.tolist(), strict=True)):
            last_ms = self._last_ms.get(device) or self._older_last_ms.get(device, 0)
            if own_ms >= last_ms:
                self._last_ms[device] = own_ms
            elif last_ms - own_ms <= FOLD_MS:
                time_ms[scan] = last_ms
                folded += 1
            elif self._clock_is_behind(receivers[scan], own_ms, int(arrival_ms[scan])):
                time_ms[scan] = self._last_ms[device] = max(last_ms, int(arrival_ms[scan]))
                folded += 1
            else:
                too_late += 1
        self._metrics.late.labels("folded").inc(folded)
        self._metrics.late.labels("too_late").inc(too_late)
        return time_ms

    def _clock_is_behind(self, receiver: str, time_ms: int, arrival_ms: int) -> bool:
        """A wrong clock stays equally far behind. A receiver that uploads old readings catches up."""
        straggler = self._stragglers.get(receiver)
        if straggler is None or abs(arrival_ms - time_ms - straggler.behind_ms) > FOLD_MS:
            if len(self._stragglers) > _MOST_REMEMBERED:
                self._stragglers.clear()
            straggler = self._stragglers[receiver] = _Straggler(arrival_ms, arrival_ms - time_ms)
        return arrival_ms - straggler.since_ms >= CLOCK_JUMP_MS
