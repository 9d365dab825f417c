"""reelyActive's raddec: one transmitter and the receivers that decoded it. One, an array, or one a line."""

from collections.abc import Iterator

import msgspec

from radiofix.ingest.formats.format import Format, Message, Reading, Time, parse
from radiofix.ingest.formats.native import split
from radiofix.ingest.formats.tags import mac


class _Decoding(msgspec.Struct, rename="camel", gc=False):
    receiver_id: str | None = None
    rssi: float | None = None


class _Raddec(_Decoding, rename="camel", kw_only=True, gc=False):
    """The flattened form has its one decoding's fields at the top."""

    transmitter_id: str
    rssi_signature: list[_Decoding] | None = None
    timestamp: Time = None
    packets: list[str] | None = None
    events: list[int] | None = None


_DISAPPEARANCE = 4  # repeats the last levels of a transmitter that has gone


def _convert(message: Message) -> Iterator[Reading]:
    is_array = message.body.lstrip().startswith(b"[")
    elements = parse(message.body, list[msgspec.Raw]) if is_array else map(msgspec.Raw, split(message.body))
    for raddec in message.each(elements, _Raddec):
        if _DISAPPEARANCE in (raddec.events or ()):
            continue
        device, packets = mac(raddec.transmitter_id), "".join(raddec.packets or ())
        for heard in raddec.rssi_signature or [raddec]:
            if heard.rssi is not None:
                yield Reading(heard.receiver_id or "", device, heard.rssi, raddec.timestamp, packets)


FORMAT = Format("raddec", _convert, http_path="/v1/raddec")
