"""Which scans count: duplicates, late scans, jumped clocks, silences and the tracker's interval."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from radiofix.jit import njit
from radiofix.signals.arrays import Bools, Float32s, Int32s, Int64s

CLOCK_JUMP_MS = 30_000
_DIGESTS = 8

# All zeros for a device not yet heard.
CLOCK = np.dtype(
    [
        ("time_ms", np.int64),  # of the newest scan accepted
        ("arrival_ms", np.int64),
        ("advanced_ms", np.int64),  # when the tracker last advanced
        ("late_since_ms", np.int64),  # arrival of the first of an unbroken run of late scans
        ("accepted", np.int64),
        ("digests", np.uint32, (_DIGESTS,)),  # of the latest scans accepted
    ],
    align=True,
)

ACCEPTED, CLOCK_JUMPED, DUPLICATE, LATE = range(4)


class Limits(NamedTuple):
    interval_ms: int = 500  # the tracker advances at most this often
    silence_ms: int = 300_000  # after this a device is lost, and its track restarts
    most_devices: int = 200_000  # past this the longest silent leave memory


class Steps(NamedTuple):
    """The scans that count, grouped by device, each device's oldest first."""

    row: Int64s  # in the batch
    slot: Int64s  # the device's
    time_ms: Int64s  # arrival, where the device's clock has jumped
    advances: Bools  # a step that does not is provisional: it gives a fix, and changes no track
    restarts: Bools
    silent_since_ms: Int64s  # where a scan restarts a track, the time of the scan before; else 0

    def take(self, rows: Int64s | Bools) -> "Steps":
        return Steps._make(column[rows] for column in self)


@njit()
def digests(time_ms: Int64s, indptr: Int64s, ap: Int32s, rssi_dbm: Float32s, ap_count: int) -> NDArray[Any]:
    """A hash of each scan's time and readings, whatever their order. All unknown APs hash alike."""
    result = np.empty(len(time_ms), np.uint32)
    for scan in range(len(time_ms)):
        total = _mix(time_ms[scan])
        for reading in range(indptr[scan], indptr[scan + 1]):
            total += _mix((min(ap[reading], ap_count) << 16) + round(-32 * rssi_dbm[reading]))
        result[scan] = total >> np.uint64(32)
    return result


@njit()
def _mix(number: int) -> np.uint64:
    bits = np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    return (bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@njit()
def admit(
    clocks: NDArray[Any], row: Int64s, slot: Int64s, scans: tuple[Int64s, Int64s, Any], limits: Limits
) -> tuple[Int64s, Steps]:
    """A verdict and a step for each of a batch's rows. `scans` holds its times, arrivals and digests."""
    time_ms, arrival_ms, digest = scans[0][row], scans[1][row], scans[2][row]
    interval_ms, silence_ms, _ = limits
    verdict = np.zeros(len(slot), np.int64)
    advances = np.zeros(len(slot), np.bool_)
    restarts = np.zeros(len(slot), np.bool_)
    silent_since_ms = np.zeros(len(slot), np.int64)
    for scan in range(len(slot)):
        clock = clocks[slot[scan]]
        # A long-silent device counts as new, whether or not `Engine.expire` has removed it yet.
        new = clock.accepted == 0 or arrival_ms[scan] - clock.arrival_ms >= silence_ms
        if new:
            clock.accepted = 0
        for recent in range(min(clock.accepted, _DIGESTS)):
            if clock.digests[recent] == digest[scan]:
                verdict[scan] = DUPLICATE
        if verdict[scan] == DUPLICATE:
            continue
        if new or time_ms[scan] >= clock.time_ms:
            clock.late_since_ms = 0
        else:
            if clock.late_since_ms == 0:
                clock.late_since_ms = arrival_ms[scan]
            if arrival_ms[scan] - clock.late_since_ms < CLOCK_JUMP_MS:
                verdict[scan] = LATE
                continue
            verdict[scan] = CLOCK_JUMPED
            time_ms[scan] = max(arrival_ms[scan], clock.time_ms)
        if new or time_ms[scan] - clock.time_ms >= silence_ms:
            restarts[scan] = True
            silent_since_ms[scan] = clock.time_ms
        if restarts[scan] or time_ms[scan] - clock.advanced_ms >= interval_ms:
            advances[scan] = True
            clock.advanced_ms = time_ms[scan]
        clock.digests[clock.accepted % _DIGESTS] = digest[scan]
        clock.accepted += 1
        clock.time_ms = time_ms[scan]
        clock.arrival_ms = max(clock.arrival_ms, arrival_ms[scan])
    return verdict, Steps(row, slot, time_ms, advances, restarts, silent_since_ms)
