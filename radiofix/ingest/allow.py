"""The devices that may be located, so that passers-by are not."""

import asyncio
import logging
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from radiofix.errors import RadiofixError
from radiofix.signals.arrays import Bools
from radiofix.signals.ids import device_id

_RELOAD_S = 2.0
_log = logging.getLogger(__name__)


class AllowList:
    """The first cell of each line of a file, or the devices that a site file names. `abc*` is a prefix."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read()

    def __len__(self) -> int:
        return len(self._ids) + len(self._prefixes)

    def __contains__(self, device: str) -> bool:
        return device in self._ids or (bool(self._prefixes) and device.lower().startswith(self._prefixes))

    def admits(self, devices: Iterable[str]) -> Bools:
        return np.fromiter(map(self.__contains__, devices), bool)

    async def follow(self) -> None:
        """Takes up changes to the file. While it is missing, empty or broken, the last list holds."""
        complaint = ""
        while True:
            await asyncio.sleep(_RELOAD_S)
            try:
                if self._path.stat().st_mtime_ns != self._changed_ns:
                    self._read()
                    _log.info("The allow-list now has %d entries.", len(self))
                complaint = ""
            except (RadiofixError, OSError) as error:
                if complaint != (complaint := type(error).__name__):  # its text may quote a device
                    _log.warning("%s is missing, empty or broken. Keeping the last allow-list.", self._path)

    def _read(self) -> None:
        changed_ns = self._path.stat().st_mtime_ns
        entries = self._entries()
        if not entries:
            raise RadiofixError(f"The allow-list {self._path} names no device.")
        self._ids = frozenset(device_id(entry) for entry in entries if not entry.endswith("*"))
        self._prefixes = tuple(_prefix(entry[:-1]) for entry in entries if entry.endswith("*"))
        self._changed_ns = changed_ns

    def _entries(self) -> list[str]:
        if self._path.suffix == ".toml":
            from radiofix.site.site import read_site

            return list(read_site(self._path).names)
        try:
            lines = self._path.read_text("utf-8-sig").splitlines()
        except UnicodeDecodeError:
            raise RadiofixError(f"{self._path} is not UTF-8 text. Save it so, one device a line.") from None
        cells = (re.split(r"[,;\t]|(?:^|\s)#", line.strip())[0].strip().strip('"') for line in lines)
        return list(filter(None, cells))


def _prefix(spelling: str) -> str:
    """The start of a MAC, `AC-23-3F`, takes the colons that canonical ids have."""
    prefix = spelling.strip().lower()
    return prefix.replace("-", ":") if re.fullmatch(r"[0-9a-f]{2}(-[0-9a-f]{2})+-?", prefix) else prefix
