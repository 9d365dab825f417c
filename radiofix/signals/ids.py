"""One spelling for every device and AP id."""

import re
import unicodedata
from collections.abc import Sequence

MAX_ID_BYTES = 256

_MAC = re.compile(
    r"[0-9a-f]{2}([:\- ]?)[0-9a-f]{2}(?:\1[0-9a-f]{2}){4}|[0-9a-f]{4}\.[0-9a-f]{4}\.[0-9a-f]{4}",
    re.IGNORECASE,
)
_UNPADDED_MAC = re.compile(r"[0-9a-f]{1,2}(:[0-9a-f]{1,2}){5}", re.IGNORECASE)  # as iOS and macOS print it
_UUID = "-?".join(f"([0-9a-f]{{{digits}}})" for digits in (8, 4, 4, 4, 12))
_IBEACON = re.compile(rf"ibeacon:{_UUID}[-:_]([0-9]{{1,5}})[-:_]([0-9]{{1,5}})", re.IGNORECASE)
_EDDYSTONE = re.compile(r"eddy:([0-9a-f]{20})[-:_]?([0-9a-f]{12})", re.IGNORECASE)
_BEACON_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}([-:_/][0-9]{1,5}){0,2}", re.IGNORECASE)
_SEPARATORS = str.maketrans("", "", ":-. ")


def ap_id(spelling: str | float) -> str:
    """The canonical id of an AP. iOS writes a beacon's UUID in upper case, and Android in lower."""
    text = _radio_id(_as_text(spelling))
    return text.lower() if _BEACON_UUID.fullmatch(text) else text


def device_id(spelling: str | float) -> str:
    """The canonical id of a device. Twelve decimal digits are a serial number, not a MAC."""
    text = _as_text(spelling)
    return text if text.isdecimal() else _radio_id(text)


def respelt_aps(stored: Sequence[str]) -> tuple[str, ...]:
    """A stored model's APs in canonical form. Of two spellings of one radio, the second stays as it is."""
    taken, aps = set(stored), []
    for ap in stored:
        aps.append(ap if (canonical := ap_id(ap)) in taken else canonical)
        taken.add(canonical)
    return tuple(aps)


def too_long(canonical: str) -> bool:
    return len(canonical.encode()) > MAX_ID_BYTES


def _radio_id(text: str) -> str:
    """A MAC in lower case with colons, a beacon as ESPresense spells it, and any other text in NFC."""
    if _MAC.fullmatch(text):
        return bytes.fromhex(text.translate(_SEPARATORS)).hex(":")
    if ":" in text:
        if _UNPADDED_MAC.fullmatch(text):
            return ":".join(part.zfill(2) for part in text.lower().split(":"))
        if found := _IBEACON.fullmatch(text):
            return f"iBeacon:{'-'.join(found.groups()[:5]).lower()}-{int(found[6])}-{int(found[7])}"
        if found := _EDDYSTONE.fullmatch(text):
            return f"eddy:{found[1]}-{found[2]}".lower()
    return unicodedata.normalize("NFC", text)


def _as_text(spelling: str | float) -> str:
    if isinstance(spelling, float) and spelling.is_integer():
        spelling = int(spelling)
    return str(spelling).strip()
