"""FIND3's scanners: `{"d": device, "t": ms, "s": {sensor type: {id: dBm}}}`.

In /passive, `d` is the receiver.
"""

from functools import partial

import msgspec

from radiofix.ingest.formats.format import Format, Reply, parse
from radiofix.signals.wire import Refusal

# FIND3 takes any sensor. A magnetometer's or a freezer's negative numbers are not levels.
_RADIOS = ("wifi", "wi-fi", "wlan", "bluetooth", "ble", "bt", "beacon", "ibeacon", "eddystone")


class _SensorData(msgspec.Struct):
    s: dict[str, dict[str, msgspec.Raw] | None]
    d: str | int | float | None = None
    t: str | int | float | None = None


def _convert(sender: str, body: bytes, _topic: str) -> list[bytes]:
    data = parse(body, _SensorData)
    radios = [heard or {} for sensor, heard in data.s.items() if sensor.lower().startswith(_RADIOS)]
    if data.s and not radios:
        raise Refusal("bad_field", "`s` has no wifi or bluetooth sensor")
    rssi = {name: level for heard in radios for name, level in heard.items()}
    message = {sender: "" if data.d is None else data.d, "time": data.t or None, "rssi": rssi}
    return [msgspec.json.encode(message)]


def _answer(ours: Reply) -> Reply:
    return {"success": "error" not in ours, "message": ours.get("error", "inserted data")}


DATA = Format("find3", "scans", partial(_convert, "device"), http_path="/data", answer=_answer)
PASSIVE = Format("find3_passive", "reports", partial(_convert, "receiver"), "/passive", answer=_answer)
