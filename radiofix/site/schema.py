"""The site file as it is typed. Nothing here imports numpy, so a lookup by name starts fast."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from radiofix.errors import RadiofixError
from radiofix.signals.ids import MAX_ID_BYTES, device_id, too_long

VERSION = 1

Metres = Annotated[float, Meta(ge=-1e9, le=1e9)]  # the bounds keep out TOML's inf and nan
Length = Annotated[float, Meta(gt=0, le=1e6)]
Name = str | int
Entry = TypeVar("Entry", bound=Struct)


class EarthEntry(Struct, frozen=True):
    lat: Annotated[float, Meta(gt=-90, lt=90)]
    lon: Annotated[float, Meta(ge=-180, le=180)]
    bearing: Annotated[float, Meta(ge=-360, le=360)] = 0.0


class BuildingEntry(Struct, frozen=True):
    name: Name | None = None
    earth: dict[str, Any] | None = None


class FloorEntry(Struct, frozen=True):
    name: Name | None = None
    plan: str | None = None
    width_m: Length | None = None
    metres_per_pixel: Length | None = None
    origin_px: tuple[Metres, Metres] | None = None
    y: Literal["up", "down"] = "up"
    earth: dict[str, Any] | None = None
    zones_file: str | None = None
    zones: dict[str, Any] = {}


class ApEntry(Struct, frozen=True):
    name: Name | None = None
    floor: Name | None = None
    x: Metres | None = None
    y: Metres | None = None
    z: Metres | None = None


class SiteEntry(Struct, frozen=True):
    version: int
    name: Name = ""
    buildings: dict[str, Any] = {}
    floors: dict[str, Any] = {}
    devices: dict[str, Any] = {}
    aps: dict[str, Any] = {}


@contextmanager
def error_context(place: object) -> Iterator[None]:
    """Puts the place in front of any error raised inside."""
    try:
        yield
    except (RadiofixError, msgspec.MsgspecError) as error:
        raise RadiofixError(f"{place}: {str(error).replace('`$.', '`')}") from None
    except UnicodeDecodeError:
        raise RadiofixError(f"{place}: this is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise RadiofixError(f"{place}: brackets are nested too deeply") from None
    except OSError as error:
        raise RadiofixError(f"{place}: {error.strerror}") from None


def validate(table: Any, schema: type[Entry]) -> Entry:
    """A table as `schema`. A misspelt key is refused, since ignoring it would silently move a plan."""
    known = schema.__struct_fields__
    if not isinstance(table, dict):
        raise RadiofixError(f"expected a table with keys among {', '.join(known)}")
    for key in table:
        if key not in known:
            guess = get_close_matches(key.lower(), known, n=1)
            advice = f"did you mean `{guess[0]}`?" if guess else f"use {', '.join(known)}"
            raise RadiofixError(f"unknown key `{key}`; {advice}")
    return msgspec.convert(table, schema, strict=False)


def parse_site(path: Path) -> SiteEntry:
    with error_context(path):
        table = _parse_toml(path.read_text(encoding="utf-8-sig"))
        if "version" not in table:
            raise RadiofixError(f"start the file with the line `version = {VERSION}`")
        if (version := str(table["version"])) != str(VERSION):
            raise RadiofixError(f"this radiofix reads site files of version {VERSION}, not {version}")
        return validate(table, SiteEntry)


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1 if number else -1]
        # Escaped, since curly quotes and no-break spaces look just like the right ones.
        advice = "; an id with colons or spaces needs quotes" if "after a key" in str(error) else ""
        raise RadiofixError(f"not valid TOML: {error}: {line[:120]!a}{advice}") from None


def canonical_keys(table: Mapping[str, Any], canonical: Callable[[str], str]) -> dict[str, Any]:
    """The same table under canonical keys, none of them empty, too long or given twice."""
    entries: dict[str, Any] = {}
    for spelling, entry in table.items():
        key = canonical(spelling)
        if not key or too_long(key):
            raise RadiofixError(f"`{spelling[:40]}` must be 1 to {MAX_ID_BYTES} bytes long")
        if key in entries:
            raise RadiofixError(f"`{key}` is listed twice, the second time as `{spelling}`")
        entries[key] = entry
    return entries


def device_names(site: SiteEntry) -> dict[str, str]:
    """Canonical device id to name."""
    with error_context("[devices]"):
        names = {}
        for device, name in canonical_keys(site.devices, device_id).items():
            if type(name) not in (str, int) or not str(name).strip():
                raise RadiofixError(f'write the line for `{device}` as "id" = "name", with both in quotes')
            if _is_mac(str(name)) and not _is_mac(device):
                raise RadiofixError(f'the id comes first: "{name}" = "{device}"')
            names[device] = str(name).strip()
        return names


def _is_mac(text: str) -> bool:
    return device_id(text).count(":") == 5


def read_names(path: Path) -> dict[str, str]:
    """Only the device names of a site file."""
    site = parse_site(path)
    with error_context(path):
        return device_names(site)
