"""OpenMQTTGateway and Theengs Gateway: one sighting, with no time, on `home/<gateway>/BTtoMQTT/<tag>`."""

from collections.abc import Iterator

import msgspec

from radiofix.ingest.formats.format import Format, Message, Reading, parse
from radiofix.ingest.formats.tags import ibeacon, mac, service_data


class _Sighting(msgspec.Struct, gc=False):
    id: str
    rssi: float | None = None
    uuid: str | None = None
    major: int | None = None
    minor: int | None = None
    manufacturerdata: str | None = None
    servicedatauuid: str | None = None
    servicedata: str | None = None


def _convert(message: Message) -> Iterator[Reading]:
    gateway, is_sighting, _ = message.topic.rpartition("/BTtoMQTT/")
    if not (is_sighting and message.body):
        return  # the gateway's status and settings
    seen = parse(message.body, _Sighting)
    if seen.rssi is not None:
        data = service_data(seen.servicedatauuid, seen.servicedata) or f"1aff{seen.manufacturerdata or ''}"
        beacon = ibeacon(seen.uuid, seen.major, seen.minor)
        yield Reading(gateway.rpartition("/")[2], mac(seen.id), seen.rssi, None, data, beacon)


FORMAT = Format("openmqttgateway", _convert, mqtt_topic="home/+/BTtoMQTT/#")
