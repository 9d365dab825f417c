"""Minew gateways, JSON-LONG and JSON-RAW: an array of the gateway, then of the packets that it heard."""

from collections.abc import Iterator

import msgspec

from radiofix.ingest.formats.format import Format, Message, Reading, Time, parse
from radiofix.ingest.formats.tags import ibeacon, mac
from radiofix.signals.wire import Refusal


class _Element(msgspec.Struct, rename="camel", gc=False):
    type: str | None = None
    gateway: str | None = None
    mac: str = ""
    rssi: float | None = None
    timestamp: Time = None
    raw_data: str | None = None
    ibeacon_uuid: str | None = None
    ibeacon_major: int | None = None
    ibeacon_minor: int | None = None


def _convert(message: Message) -> Iterator[Reading]:
    if message.body.startswith(b"\xbb"):
        raise Refusal("not_json", "this is Minew's binary form; set the gateway's data format to JSON")
    elements = parse(message.body, list[msgspec.Raw])
    if not elements:
        return
    first = parse(elements[0], _Element)
    receiver = first.mac if first.type == "Gateway" else first.gateway
    if not receiver:
        raise Refusal("no_receiver", 'the first element has no `gateway`, nor `type` "Gateway" and a `mac`')
    for packet in message.each(elements, _Element):
        if packet.rssi is not None and packet.type != "Gateway":
            beacon = ibeacon(packet.ibeacon_uuid, packet.ibeacon_major, packet.ibeacon_minor)
            yield Reading(receiver, mac(packet.mac), packet.rssi, packet.timestamp, packet.raw_data, beacon)


FORMAT = Format("minew", _convert, http_path="/v1/minew", mqtt_topic="/gw/+/status")
