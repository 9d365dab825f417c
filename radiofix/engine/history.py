"""Each device's recent scans, packed as bytes, and the windows that new scans make with them.

A history is 32-bit words, so that memory follows what a device heard and a snapshot needs no encoding.
Each scan is its time's low bits, its heading, `unknown << 16 | readings`, and then
`ap << 12 | level` for each reading, the level in 32nds of a dB below zero.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from radiofix.jit import njit
from radiofix.signals.arrays import Bools, Float32s, Int32s, Int64s, offsets
from radiofix.signals.scans import Scans
from radiofix.signals.windows import Windows, WindowSpec, window_starts

_Words = NDArray[np.uint32]
_HEADER_WORDS = 3
_LEVEL_BITS = 12
_STEPS_PER_DB = 32


def extend(
    histories: list[bytes],
    scans: Scans,
    rows: Int64s,
    bounds: Int64s,
    time_ms: Int64s,
    restarts: Bools,
    spec: WindowSpec,
    ap_count: int,
) -> tuple[Windows, list[bytes]]:
    """The window ending at each of `rows`, and each device's history after them.

    Device d has `histories[d]` and the scans `rows[bounds[d]:bounds[d + 1]]`, oldest first.
    `time_ms` and `restarts` go with `rows`.
    """
    words = np.frombuffer(b"".join(histories), np.uint32)
    word_bounds = offsets(np.fromiter(map(len, histories), np.int64, len(histories))) // words.itemsize
    new = (scans.heading_deg, scans.indptr, scans.ap, scans.rssi_dbm)
    pool: list[Any]
    place, fresh, *pool = _pool(words, word_bounds, rows, bounds, time_ms, restarts, *new, ap_count)
    fresh |= np.diff(pool[3]) >= spec.whole_readings
    start = window_starts(pool[0], fresh, spec.scans, spec.span_ms)[place]
    windows = Windows(start, place + 1, *pool, ap_count=ap_count)  # type: ignore[misc]

    # The next scan takes one place in the window itself.
    stop = windows.stop[bounds[1:] - 1]
    words, word_bounds = _pack(np.maximum(start[bounds[1:] - 1], stop - spec.scans + 1), stop, *pool)
    packed = words.tobytes()
    return windows, [packed[first:last] for first, last in pairwise((word_bounds * words.itemsize).tolist())]


@njit()
def _pool(
    words: _Words,
    word_bounds: Int64s,
    rows: Int64s,
    bounds: Int64s,
    new_time_ms: Int64s,
    restarts: Bools,
    new_heading_deg: Float32s,
    new_indptr: Int64s,
    new_ap: Int32s,
    new_rssi_dbm: Float32s,
    ap_count: int,
) -> tuple[Int64s, Bools, Int64s, Float32s, Int32s, Int64s, Int32s, Float32s]:
    most_scans = len(words) // _HEADER_WORDS + len(rows)
    place = np.empty(len(rows), np.int64)
    fresh = np.zeros(most_scans, np.bool_)
    time_ms = np.empty(most_scans, np.int64)
    heading_deg = np.empty(most_scans, np.float32)
    unknown = np.zeros(most_scans, np.int32)
    indptr = np.zeros(most_scans + 1, np.int64)
    ap = np.empty(len(words) + len(new_ap), np.int32)
    rssi_dbm = np.empty(len(words) + len(new_ap), np.float32)
    heading_bits = heading_deg.view(np.uint32)
    scan = used = 0
    for device in range(len(bounds) - 1):
        fresh[scan] = True
        now_ms = new_time_ms[bounds[device]]
        word = word_bounds[device]
        while word < word_bounds[device + 1]:
            time_ms[scan] = now_ms - ((now_ms - np.int64(words[word])) & 0xFFFFFFFF)
            heading_bits[scan] = words[word + 1]
            unknown[scan] = words[word + 2] >> 16
            stop = word + _HEADER_WORDS + np.int64(words[word + 2] & 0xFFFF)
            for reading in range(word + _HEADER_WORDS, stop):
                ap[used] = words[reading] >> _LEVEL_BITS
                rssi_dbm[used] = (words[reading] & ((1 << _LEVEL_BITS) - 1)) / -_STEPS_PER_DB
                used += 1
            word = stop
            scan += 1
            indptr[scan] = used
        for new in range(bounds[device], bounds[device + 1]):
            place[new] = scan
            fresh[scan] |= restarts[new]
            time_ms[scan] = new_time_ms[new]
            heading_deg[scan] = new_heading_deg[rows[new]]
            for reading in range(new_indptr[rows[new]], new_indptr[rows[new] + 1]):
                if new_ap[reading] < ap_count:
                    ap[used] = new_ap[reading]
                    # Rounded now as it will be once packed, so that batching changes nothing.
                    rssi_dbm[used] = np.rint(new_rssi_dbm[reading] * _STEPS_PER_DB) / _STEPS_PER_DB
                    used += 1
                else:
                    unknown[scan] += 1
            scan += 1
            indptr[scan] = used
    pool = time_ms[:scan], heading_deg[:scan], unknown[:scan], indptr[: scan + 1], ap[:used], rssi_dbm[:used]
    return (place, fresh[:scan]) + pool  # noqa: RUF005


@njit()
def _pack(
    start: Int64s,
    stop: Int64s,
    time_ms: Int64s,
    heading_deg: Float32s,
    unknown: Int32s,
    indptr: Int64s,
    ap: Int32s,
    rssi_dbm: Float32s,
) -> tuple[_Words, Int64s]:
    words = np.empty(_HEADER_WORDS * len(time_ms) + len(ap), np.uint32)
    word_bounds = np.zeros(len(start) + 1, np.int64)
    heading_bits = heading_deg.view(np.uint32)
    word = 0
    for device in range(len(start)):
        for scan in range(start[device], stop[device]):
            words[word] = time_ms[scan] & 0xFFFFFFFF
            words[word + 1] = heading_bits[scan]
            words[word + 2] = (unknown[scan] << 16) | (indptr[scan + 1] - indptr[scan])
            word += _HEADER_WORDS
            for reading in range(indptr[scan], indptr[scan + 1]):
                words[word] = (ap[reading] << _LEVEL_BITS) | np.int64(-_STEPS_PER_DB * rssi_dbm[reading])
                word += 1
        word_bounds[device + 1] = word
    return words[:word], word_bounds
