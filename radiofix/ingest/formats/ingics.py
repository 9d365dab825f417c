"""INGICS iGS gateways: lines of `$TYPE,tag,gateway,rssi,advertisement[,time]`, bare or in JSON."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any

import msgspec

from radiofix.ingest.formats.format import Format, Message, Reading, Time, parse
from radiofix.ingest.formats.tags import mac
from radiofix.signals.wire import Refusal

_READINGS = {"$GPRP", "$RSPR", "$LRAD", "$LRSR", "$1MAD", "$1MSR", "$SRRP"}
_NOT_READINGS = {"$HBRP", "$GPSR", "HEARTBEAT", "GNSS"}


class _Object(msgspec.Struct, gc=False):
    type: str
    tag: str = ""
    gw: str = ""
    reader: str = ""
    rssi: float | None = None
    ts: Time = None
    raw_data: str | None = None


class _Batch(msgspec.Struct):
    data: list[msgspec.Raw] | None = None


_ENTRY: Any = str | _Object


def _convert(message: Message) -> Iterator[Reading]:
    entries: Iterable[str | _Object]
    if not message.body.lstrip().startswith(b"{"):
        entries = (line.decode(errors="replace") for line in BytesIO(message.body))
    elif (batch := parse(message.body, _Batch).data) is None:
        entries = [parse(message.body, _Object)]
    else:
        entries = message.each(batch, _ENTRY)
    entry: Any
    for index, entry in enumerate(entries):
        try:
            if reading := _line(entry) if isinstance(entry, str) else _object(entry):
                yield reading
        except Refusal as refusal:
            message.refuse(index, *refusal.args)


def _line(line: str) -> Reading | None:
    kind, *cells = line.strip().split(",", 6)
    if not kind or kind in _NOT_READINGS:
        return None
    if kind not in _READINGS or len(cells) < 4:
        raise Refusal("bad_field", "the line is not `$GPRP,tag,gateway,rssi,advertisement`")
    try:
        return Reading(cells[1], mac(cells[0]), float(cells[2]), cells[4] if cells[4:] else None, cells[3])
    except ValueError:
        raise Refusal("bad_field", "`rssi` is not a number") from None


def _object(entry: _Object) -> Reading | None:
    if entry.type in _NOT_READINGS:
        return None
    return Reading(entry.gw or entry.reader, mac(entry.tag), entry.rssi, entry.ts, entry.raw_data)


FORMAT = Format("ingics", _convert, http_path="/v1/ingics")
