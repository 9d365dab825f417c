"""Checks HTTP and MQTT messages and writes them to Kafka, in one batch for all that are waiting."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress

import msgspec
import numpy as np

from radiofix.errors import UnavailableError
from radiofix.ingest.formats.format import Format, Kind
from radiofix.ingest.sink import LARGEST_BYTES, TOO_LARGE, Outgoing, Sink
from radiofix.kafka.rejects import Refused
from radiofix.service.clock import now_ms
from radiofix.signals.ids import device_id
from radiofix.signals.wire import Refusal, Reject, ReportDecoder, ScanDecoder

MAX_BODY_BYTES = 8 << 20
_MOST_WAITING_BYTES = 64 << 20


@dataclass(slots=True)
class Payload:
    """One request or MQTT message, and what became of the messages in it."""

    format: Format
    source: str
    body: bytes
    arrival_ms: int
    topic: str = ""  # MQTT's
    accepted: int = 0
    ignored: int = 0  # by the allow-list
    rejects: list[Reject] = field(default_factory=list)

    @property
    def count(self) -> int:
        return self.accepted + self.ignored + len(self.rejects)


class Intake:
    def __init__(self, topics: Mapping[Kind, str], sink: Sink) -> None:
        self._topics = topics
        self.sink = sink
        self._decoders = {"scans": ScanDecoder(), "reports": ReportDecoder()}
        self._waiting: list[tuple[Sequence[Payload], asyncio.Future[str]]] = []
        self._waiting_bytes = 0
        self._wake = asyncio.Event()

    async def deliver(self, payloads: Sequence[Payload]) -> None:
        """Returns, with each payload's outcome filled in, once Kafka has them. Raises UnavailableError."""
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            raise UnavailableError("Kafka is not keeping up.")
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((payloads, done))
        self._waiting_bytes += sum(len(payload.body) + 256 for payload in payloads)
        self._wake.set()
        if trouble := await done:
            raise UnavailableError(trouble)

    async def run(self) -> None:
        """One round at a time, which keeps each sender's messages in order."""
        while await self._wake.wait():
            self._wake.clear()
            waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
            trouble = ""
            try:
                await self._forward(list(chain.from_iterable(payloads for payloads, _ in waiting)))
            except UnavailableError as error:
                trouble = str(error)
            for _, done in waiting:
                if not done.done():
                    done.set_result(trouble)

    async def _forward(self, payloads: list[Payload]) -> None:
        refused: list[Refused] = []
        for kind, topic in self._topics.items():
            if of_kind := [payload for payload in payloads if payload.format.kind == kind]:
                records = self._check(kind, of_kind, refused)
                await self.sink.send(topic, records)
                if kind == "scans":
                    self.sink.metrics.scans.inc(len(records.keys))
        await self.sink.reject(refused)
        counts = Counter[str]()
        for payload in payloads:
            counts[payload.source] += payload.count
        for source, count in counts.items():
            self.sink.metrics.messages.labels(source).inc(count)

    def _check(self, kind: Kind, payloads: list[Payload], refused: list[Refused]) -> Outgoing:
        messages: list[bytes] = []
        owners: list[tuple[Payload, int]] = []  # each message's payload, and its place there
        for payload in payloads:
            payload.accepted, payload.ignored, payload.rejects = 0, 0, []  # MQTT tries the same payload again
            try:
                converted = payload.format.convert(payload.body, payload.topic)
            except Refusal as refusal:
                payload.rejects.append(Reject(0, *refusal.args))
                refused.append(Refused(refusal.args[0], refusal.args[1], payload.body, payload.source))
            else:
                messages += converted
                owners += [(payload, place) for place in range(len(converted))]

        def refuse(row: int, reason: str, detail: str) -> None:
            payload, place = owners[row]
            payload.rejects.append(Reject(place, reason, detail))
            alone = place == 0 and (row + 1 == len(owners) or owners[row + 1][0] is not payload)
            refused.append(Refused(reason, detail, payload.body if alone else messages[row], payload.source))

        arrival_ms = np.fromiter((payload.arrival_ms for payload, _ in owners), np.int64, len(owners))
        decoded = self._decoders[kind].decode(messages, arrival_ms, now_ms())
        for reject in decoded.rejects:
            refuse(*reject)
        records = Outgoing()
        for row, sender in zip(decoded.rows.tolist(), decoded.scans.device, strict=True):
            payload = owners[row][0]
            message = self._allowed_part(kind, sender, messages[row])
            if message is None:
                payload.ignored += 1
            elif len(message) > LARGEST_BYTES:
                refuse(row, *TOO_LARGE)
            else:
                payload.accepted += 1
                records.keys.append(sender.encode())
                records.values.append(message)
                records.arrival_ms.append(payload.arrival_ms)
        return records

    def _allowed_part(self, kind: Kind, sender: str, message: bytes) -> bytes | None:
        """Passers-by are taken out here, so that Kafka never holds them."""
        if self.sink.allowed is None:
            return message
        if kind == "scans":
            return message if self.sink.admits([sender])[0] else None
        report = msgspec.json.decode(message, type=_KnownFields)
        report.rssi = dict(compress(report.rssi.items(), self.sink.admits(list(map(device_id, report.rssi)))))
        return msgspec.json.encode(report) if report.rssi else None


class _KnownFields(msgspec.Struct):
    """A report that has been checked, without the unknown fields in which a passer-by might be named."""

    receiver: msgspec.Raw
    rssi: dict[str, msgspec.Raw]
    time: msgspec.Raw = msgspec.Raw(b"null")
