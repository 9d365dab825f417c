"""Reading fixes from Redis by any spelling of an id, or by name. Nothing here imports numpy."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from radiofix.errors import RadiofixError
from radiofix.signals.ids import device_id
from radiofix.store.keys import Keys

_SEPARATORS = str.maketrans("", "", ":-. ")

# One round trip and one moment: a fix cannot expire, or be forgotten, between the two reads.
_READ = """
local found = {}
for i, device in ipairs(ARGV) do
    local fix = redis.call('GET', KEYS[i + 1])
    found[2 * i - 1] = fix or redis.call('HGET', KEYS[1], device)
    found[2 * i] = fix and redis.call('PTTL', KEYS[i + 1]) or 0
end
return found
"""


class AmbiguousNameError(RadiofixError):
    """Several devices share the name that was asked for."""


class Names:
    """The site file's device names, both ways."""

    def __init__(self, by_device: Mapping[str, str]) -> None:
        self.by_device = by_device
        self._devices: defaultdict[str, list[str]] = defaultdict(list)
        for device, name in by_device.items():
            self._devices[_folded(name)].append(device)
        self._fields: dict[str, bytes] = {}

    def device(self, spelling: str) -> str:
        """The canonical id for an id in any spelling, or for a name in any case."""
        device = device_id(spelling)
        if device in self.by_device:
            return device
        named = self.named(spelling) or [device]
        if len(named) > 1:
            raise AmbiguousNameError(f"Several devices have that name. Ask for one of {', '.join(named)}.")
        return named[0]

    def named(self, name: str) -> list[str]:
        return self._devices.get(_folded(name), [])

    def words(self, device: str) -> str:
        """What a search for this device looks through."""
        return searchable(f"{device}\n{self.by_device.get(device, '')}")

    def label(self, device: str, fix: bytes, silent: bool = False) -> bytes:
        """A stored fix, with `name` if the device has one, and `silent` if it is only the last seen."""
        if device in self.by_device:
            if device not in self._fields:
                self._fields[device] = f',"name":{json.dumps(self.by_device[device])}}}'.encode()
            fix = fix[:-1] + self._fields[device]
        return fix[:-1] + b',"silent":true}' if silent else fix


def searchable(text: str) -> str:
    """Without case and separators, so that part of a MAC matches in any spelling."""
    return text.casefold().translate(_SEPARATORS)


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def ask_for_fixes(client: Any, keys: Keys, devices: Sequence[str]) -> Any:
    """Asks a Redis client, plain or async, for these canonical ids. Give its reply to `stored_fixes`."""
    return client.eval(_READ, len(devices) + 1, keys.last_seen, *map(keys.position, devices), *devices)


def stored_fixes(reply: Sequence[Any]) -> list[tuple[bytes | None, int]]:
    """Per device: its fix or None, and the milliseconds it has left, 0 if it is only the last seen."""
    return list(zip(reply[::2], reply[1::2], strict=True))


def labelled_fixes(reply: Sequence[Any], devices: Sequence[str], names: Names) -> list[bytes | None]:
    """Per device: its fix as the API gives it, or None."""
    return [
        fix and names.label(device, fix, silent=not left_ms)
        for device, (fix, left_ms) in zip(devices, stored_fixes(reply), strict=True)
    ]
