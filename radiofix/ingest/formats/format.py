"""What a format is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import msgspec

from radiofix.signals.wire import MAX_MESSAGE_BYTES, Refusal

Kind = Literal["scans", "reports"]
Reply = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Format:
    """`convert` turns a body, and its MQTT topic or "", into our own messages, or raises Refusal.

    It need not check ids, times or levels: the intake does that for every format.
    """

    name: str  # the source, in metrics and rejects
    kind: Kind
    convert: Callable[[bytes, str], list[bytes]]
    http_path: str = ""
    mqtt_topic: str = ""
    answer: Callable[[Reply], Reply] = dict  # our HTTP answer, as this format's clients expect it


def parse(body: bytes, shape: type[T]) -> T:
    """One JSON message of another product's."""
    if len(body) > MAX_MESSAGE_BYTES:
        raise Refusal("too_large", f"the message is over {MAX_MESSAGE_BYTES} bytes")
    try:
        return msgspec.json.decode(body, type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal("bad_field", str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal("not_json", str(error)) from None
