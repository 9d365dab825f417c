"""One reading, `{"receiver", "device", "rssi", "time"}`, which may stand wherever a report does."""

import msgspec

from radiofix.ingest.formats.format import Reading, Time, parse
from radiofix.signals.wire import Refusal


class _Flat(msgspec.Struct, gc=False):
    receiver: str | int | float
    device: str | int | float
    rssi: float | None
    time: Time = None


def as_reading(message: bytes) -> Reading | bytes:
    """Anything but a flat reading stays as it is, to be checked as a report."""
    if b'"device"' not in message:
        return message
    try:
        flat = parse(message, _Flat)
    except Refusal:
        return message
    return Reading(flat.receiver, flat.device, flat.rssi, flat.time)
