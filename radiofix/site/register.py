"""The device register: the site file's `[devices]`, the table that `devices_file` names, and reference tags.

Only a `devices_file` makes this import a table library, so that `radiofix where` starts fast.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from radiofix.errors import RadiofixError, listed
from radiofix.signals.ids import MAX_ID_BYTES, device_id, too_long
from radiofix.site.mistakes import QuotingError, error_context, quoting
from radiofix.site.schema import (
    DeviceEntry,
    SiteEntry,
    Uses,
    canonical_key,
    lines_of,
    parse_site,
    read_text,
    resolve,
    unwatched,
    validate,
)
from radiofix.tables.headers import bare

if TYPE_CHECKING:
    from radiofix.tables.text import TextTable

# The first of each is its own name, which wins over the others. Case, spaces and punctuation do not count.
_HEADERS = {
    "id": ("id", "deviceid", "tagid", "device", "tag", "mac", "macaddress", "tagmac", "beaconid"),
    "name": ("name", "devicename", "assetname", "tagname"),
    "type": ("type", "devicetype", "assettype", "category"),
}
_ROUNDED_BY_A_SPREADSHEET = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
_ROWS_AT_A_TIME = 500  # between which a service's own thread gets the interpreter lock back


class Register(NamedTuple):
    """All by canonical device id."""

    names: dict[str, str]  # of every registered device: its id, if it has no other
    types: dict[str, str]  # of those that have one; spellings that differ only in case are made one
    columns: dict[str, Mapping[str, str]]  # the user's own, by header


def read_register(site_file: Path, uses: Uses = unwatched) -> Register:
    """Only the devices of a site file."""
    with error_context(site_file):
        text = read_text(site_file)
        return build_register(parse_site(text), text, site_file.parent, uses)


def build_register(site: SiteEntry, text: str, folder: Path, uses: Uses) -> Register:
    register = Register({}, {}, {})
    spellings: dict[str, str] = {}

    def line_in_site_file(device: str) -> str:
        return _first_line(text, spellings[device])

    with quoting("[devices] has a mistake"):
        for spelling, typed in site.devices.items():
            device = canonical_key(spelling, device_id)
            if device in spellings and site.devices[spellings[device]] != typed:
                places = f"{line_in_site_file(device)} and {_first_line(text, spelling)}"
                raise RadiofixError(f"`{device}` is listed twice, on {places}")
            spellings[device] = spelling
            register.names[device], register.types[device] = _typed_device(device, typed)
    if site.devices_file is not None:
        _add_table(register, resolve(folder, site.devices_file, uses), line_in_site_file)
    for device in map(device_id, site.reference_tags):
        register.names.setdefault(device, device)
    return register._replace(types=_in_one_spelling(register.types))


def _first_line(text: str, key: str) -> str:
    header = re.search(r"^\s*\[\s*devices\b", text, re.MULTILINE)
    first = text.count("\n", 0, header.end()) + 1 if header else 0  # [reference_tags] may have the key too
    return next((f"line {number}" for number in lines_of(text, key) if number >= first), "a line")


def _typed_device(device: str, typed: object) -> tuple[str, str]:
    """The name and type in a line of `[devices]`."""
    if isinstance(typed, dict) and typed.keys() & DeviceEntry.__struct_fields__:
        with error_context(device):
            entry = validate(typed, DeviceEntry)
        return str(entry.name).strip() or device, str(entry.type).strip()
    if type(typed) not in (str, int) or not (name := str(typed).strip()):
        raise RadiofixError(f'write the line for `{device}` as "id" = "name", with both in quotes')
    if _is_mac(name) and not _is_mac(device):
        raise RadiofixError(f'the id comes first: "{name}" = "{device}"')
    return name, ""


def _is_mac(text: str) -> bool:
    return device_id(text).count(":") == 5


def _read_table(path: Path) -> "TextTable":
    from radiofix.tables.text import read_text_table

    if not path.is_file():  # a wildcard or a path into an archive could not be followed
        raise RadiofixError(f"`devices_file` must name one file, and there is no file {path}")
    try:
        return read_text_table(path, lambda header: any(bare(header) in each for each in _HEADERS.values()))
    except RadiofixError as error:
        if error.__cause__ is None:
            raise
        # A library's own words may quote a cell.
        raise QuotingError(f"{path.name} is damaged, or has a stray quotation mark", str(error)) from None


def _add_table(register: Register, path: Path, line_in_site_file: Callable[[str], str]) -> None:
    table = _read_table(path)
    with error_context(path):
        roles = _roles(table.columns)
    cells = dict(table.columns)
    ids, names, types = (cells.pop(roles[role]) if role in roles else None for role in _HEADERS)
    assert ids is not None
    rows: dict[str, int] = {}
    for row in _taking_turns(len(ids)):
        if not (spelling := ids[row]) or spelling == roles["id"]:
            continue  # an asset that has no tag yet, or the header again
        device = device_id(spelling)
        if device in register.names:
            first = (
                table.place(rows[device]) if device in rows else f"{line_in_site_file(device)} of [devices]"
            )
            raise QuotingError(f"{path}: an id is listed twice, on {first} and {table.place(row)}", device)
        if problem := _unusable(device):
            raise QuotingError(f"{path}, {table.place(row)}: {problem}", device[:40])
        rows[device] = row
        register.names[device] = (names and names[row]) or device
        if types:
            register.types[device] = types[row]
    register.columns.update({header: _Column(rows, column) for header, column in cells.items()})


def _roles(headers: Iterable[str]) -> dict[str, str]:
    """Which header is the id's, the name's and the type's."""
    headers, roles = list(headers), {}
    for role, known in _HEADERS.items():
        found = [header for header in headers if bare(header) == role]
        found = found or [header for header in headers if bare(header) in known]
        if len(found) > 1:
            raise RadiofixError(f"{found[0]!r} and {found[1]!r} could both be the {role}; call one `{role}`")
        if found:
            roles[role] = found[0]
    if "id" not in roles:
        raise QuotingError("call the column of device ids `id`; none is so far", listed(headers))
    return roles


def _taking_turns(count: int) -> Iterator[int]:
    for start in range(0, count, _ROWS_AT_A_TIME):
        yield from range(start, min(start + _ROWS_AT_A_TIME, count))
        time.sleep(0)


def _unusable(device: str) -> str:
    if "+" in device and _ROUNDED_BY_A_SPREADSHEET.fullmatch(device):
        return "a spreadsheet has rounded this id; format the column as text, and enter the id again"
    return f"an id is at most {MAX_ID_BYTES} bytes long" if too_long(device) else ""


def _in_one_spelling(types: Mapping[str, str]) -> dict[str, str]:
    """`Pump` and `pump` are one type, spelt as it first was."""
    first: dict[str, str] = {}
    spelt = {}
    for typed in dict.fromkeys(types.values()):
        tidy = " ".join(typed.split())
        spelt[typed] = first.setdefault(tidy.casefold(), tidy)
    return {device: spelt[typed] for device, typed in types.items() if typed}


class _Column(Mapping[str, str]):
    """One column's cells by device. Columns share one index, so that a wide table costs no more to load."""

    def __init__(self, rows: Mapping[str, int], cells: list[str]) -> None:
        self._rows, self._cells = rows, cells

    def __getitem__(self, device: str) -> str:
        return self._cells[self._rows[device]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)
