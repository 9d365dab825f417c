"""Tags' scans as the reports that their receivers would send."""

import msgspec
import numpy as np

from radiofix.signals.arrays import row_of_each
from radiofix.signals.scans import MAX_READINGS, Scans


def encode_reports(scans: Scans) -> tuple[list[str], list[bytes]]:
    """Receivers and their messages: each reports all that it heard, at the time of the last.

    So the scans should span little time, and hold a tag at most once.
    """
    order = np.argsort(scans.ap, kind="stable")
    row = row_of_each(scans.indptr)[order]
    tags, times_ms = scans.device[row].tolist(), scans.time_ms[row].tolist()
    levels = np.rint(scans.rssi_dbm[order]).astype(np.int64).tolist()
    bounds = np.searchsorted(scans.ap[order], np.arange(len(scans.aps) + 1)).tolist()
    receivers, messages = [], []
    for receiver, start, stop in zip(scans.aps, bounds, bounds[1:], strict=False):
        for first in range(start, stop, MAX_READINGS):
            part = slice(first, min(first + MAX_READINGS, stop))
            heard = dict(zip(tags[part], levels[part], strict=True))
            receivers.append(receiver)
            messages.append(
                msgspec.json.encode({"receiver": receiver, "time": max(times_ms[part]), "rssi": heard})
            )
    return receivers, messages
