"""A format for `radiofix ingest`: a gateway that posts `{"gateway": "hall", "seen": [["tag-9", -70], …]}`."""

import msgspec

from radiofix.ingest.formats.format import Format, parse


class Post(msgspec.Struct):
    gateway: str
    seen: list[tuple[str, float]]


def convert(body: bytes, topic: str) -> list[bytes]:
    post = parse(body, Post)
    return [msgspec.json.encode({"receiver": post.gateway, "rssi": dict(post.seen)})]


FORMAT = Format("example", "reports", convert, http_path="/v1/example", mqtt_topic="example/#")
