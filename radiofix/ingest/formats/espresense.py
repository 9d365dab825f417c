"""ESPresense nodes: one reading a message, on `espresense/devices/<device>/<receiver>`, with no time."""

import msgspec

from radiofix.ingest.formats.format import Format, parse
from radiofix.signals.wire import Refusal


class _Sighting(msgspec.Struct):
    rssi: float | None


def _convert(body: bytes, topic: str) -> list[bytes]:
    if not body:
        return []  # MQTT's way to clear a retained message
    if "/" not in topic:
        raise Refusal("no_device", "the topic must end in <device>/<receiver>")
    device, receiver = topic.split("/")[-2:]
    return [msgspec.json.encode({"receiver": receiver, "rssi": {device: parse(body, _Sighting).rssi}})]


DEVICES = Format("espresense", "reports", _convert, mqtt_topic="espresense/devices/+/+")
