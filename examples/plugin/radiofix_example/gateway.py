"""A format for `radiofix ingest`: a gateway that posts `{"gateway": "hall", "seen": [["tag-9", -70], …]}`."""

import msgspec

from radiofix.ingest.formats.format import Format, Message, Reading, parse


class Post(msgspec.Struct):
    gateway: str
    seen: list[tuple[str, float]]


def convert(message: Message) -> list[Reading]:
    post = parse(message.body, Post)
    return [Reading(post.gateway, tag, rssi) for tag, rssi in post.seen]


FORMAT = Format("example", convert, http_path="/v1/example", mqtt_topic="example/#")
