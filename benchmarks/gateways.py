"""Readings, written as each make of gateway sends them. None of this has been checked against hardware."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.json import encode

_ADVERTISEMENT = "0201061AFF4C00021500112233445566778899AABBCCDDEEFF0001002AC5"


class Packet(NamedTuple):
    receiver: str  # both are MACs with colons
    device: str
    rssi: int
    time_ms: int


class Post(NamedTuple):
    address: str  # an HTTP path, or else an MQTT topic
    body: bytes


def _bare(mac: str) -> str:
    return mac.replace(":", "")


def _iso(time_ms: int) -> str:
    return datetime.fromtimestamp(time_ms / 1000, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _flat(packets: Sequence[Packet]) -> list[Post]:
    readings = [
        {"receiver": p.receiver, "device": p.device, "rssi": p.rssi, "time": p.time_ms} for p in packets
    ]
    return [Post("/v1/reports", encode(readings))]


def _minew(packets: Sequence[Packet]) -> list[Post]:
    gateway = {"type": "Gateway", "mac": _bare(packets[0].receiver), "timestamp": _iso(packets[-1].time_ms)}
    same = {"type": "Unknown", "bleName": "", "rawData": _ADVERTISEMENT}
    heard = [same | {"mac": _bare(p.device), "rssi": p.rssi, "timestamp": _iso(p.time_ms)} for p in packets]
    return [Post("/v1/minew", encode([gateway, *heard]))]


def _mist(packets: Sequence[Packet]) -> list[Post]:
    place = dict.fromkeys(("map_id", "site_id", "org_id"), "00000000-0000-4000-8000-000000000001")
    events = [
        place
        | {"mac": _bare(p.device), "device_id": f"00000000-0000-0000-1000-{_bare(p.receiver)}"}
        | {"beam": 1, "rssi": p.rssi, "timestamp": p.time_ms / 1000}
        for p in packets
    ]
    return [Post("/v1/mist", encode({"topic": "asset-raw-rssi", "events": events}))]


def _meraki(packets: Sequence[Packet]) -> list[Post]:
    """Times are whole seconds. An AP that repeats within one starts the next location."""
    histories: defaultdict[str, list[tuple[int, dict[str, int]]]] = defaultdict(list)
    for p in packets:
        history, second = histories[p.device], p.time_ms // 1000
        if not history or history[-1][0] != second or p.receiver in history[-1][1]:
            history.append((second, {}))
        history[-1][1][p.receiver] = p.rssi

    def location(second: int, heard: dict[str, int]) -> dict:
        return {
            "time": _iso(1000 * second),
            "rssiRecords": [{"apMac": a, "rssi": r} for a, r in heard.items()],
        }

    observations = [
        {"clientMac": device, "locations": [location(*each) for each in history]}
        for device, history in histories.items()
    ]
    data = {"networkId": "L_1", "observations": observations}
    return [Post("/v1/meraki", encode({"version": "3.0", "secret": "", "type": "BLE", "data": data}))]


def _ruuvi(packets: Sequence[Packet]) -> list[Post]:
    """Only each tag's last packet, in whole seconds."""
    tags = {
        p.device: {"rssi": p.rssi, "timestamp": p.time_ms // 1000, "data": _ADVERTISEMENT} for p in packets
    }
    return [Post("/v1/ruuvi", encode({"data": {"gw_mac": packets[0].receiver, "tags": tags}}))]


def _ruuvi_mqtt(packets: Sequence[Packet]) -> list[Post]:
    return [
        Post(
            f"ruuvi/{p.receiver}/{p.device}",
            encode({"gw_mac": p.receiver, "rssi": p.rssi, "ts": p.time_ms // 1000, "data": _ADVERTISEMENT}),
        )
        for p in packets
    ]


def _ingics(packets: Sequence[Packet]) -> list[Post]:
    lines = (
        f"$GPRP,{_bare(p.device)},{_bare(p.receiver)},{p.rssi},{_ADVERTISEMENT},{p.time_ms / 1000:.3f}\r\n"
        for p in packets
    )
    return [Post("/v1/ingics", "".join(lines).encode())]


def _raddec(packets: Sequence[Packet]) -> list[Post]:
    raddecs = [
        {"transmitterId": _bare(p.device), "transmitterIdType": 2, "timestamp": p.time_ms}
        | {"rssiSignature": [{"receiverId": _bare(p.receiver), "receiverIdType": 2, "rssi": p.rssi}]}
        for p in packets
    ]
    return [Post("/v1/raddec", encode(raddecs))]


def _openmqttgateway(packets: Sequence[Packet]) -> list[Post]:
    """Each tag once, with no time."""
    return [
        Post(f"home/{p.receiver}/BTtoMQTT/{_bare(p.device)}", encode({"id": p.device, "rssi": p.rssi}))
        for p in {p.device: p for p in packets}.values()
    ]


def _espresense(packets: Sequence[Packet]) -> list[Post]:
    """Each tag once, with no time."""
    same = {"rssi@1m": -65, "distance": 2.41, "int": 1000}
    return [
        Post(
            f"espresense/devices/{_bare(p.device)}/{p.receiver}",
            encode({"mac": _bare(p.device), "id": _bare(p.device), "rssi": p.rssi + 0.25} | same),
        )
        for p in {p.device: p for p in packets}.values()
    ]


# Each takes one receiver's packets since its last post, oldest first; those of CLOUDS take every receiver's.
MAKES: dict[str, Callable[[Sequence[Packet]], list[Post]]] = {
    "flat": _flat,
    "minew": _minew,
    "mist": _mist,
    "meraki": _meraki,
    "ruuvi": _ruuvi,
    "ruuvi mqtt": _ruuvi_mqtt,
    "ingics": _ingics,
    "raddec": _raddec,
    "openmqttgateway": _openmqttgateway,
    "espresense": _espresense,
}
CLOUDS = ("mist", "meraki")
