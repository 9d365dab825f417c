"""The MQTT subscriber. A QoS 1 message is acknowledged only once Kafka has it."""

import asyncio
import logging
import ssl
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from radiofix.errors import RadiofixError
from radiofix.ingest.formats.format import Format
from radiofix.ingest.intake import MAX_BODY_BYTES, Intake, Payload
from radiofix.service.clock import now_ms

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_SESSION_S = 3600  # how long the broker keeps QoS 1 messages for us while we are away
_UNACKNOWLEDGED = 20_000
_MOST_WAITING_BYTES = 64 << 20
_PAYLOAD_BYTES = 400  # of memory, beside the body
_ROUND_S = 0.02
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Broker:
    url: str = field(repr=False)  # mqtt://user@host:port, or mqtts://
    client_id: str
    password: str = field(default="", repr=False)
    ca: str = ""


class Subscriber:
    """paho's thread reads the socket, reconnects and calls the `_on_` methods. `run` is on the loop."""

    def __init__(self, broker: Broker, topics: Mapping[str, Format], intake: Intake) -> None:
        self._topics = topics
        self._intake = intake
        self._metrics = metrics = intake.sink.metrics
        self._client, self.address = _client(broker)
        self._waiting: deque[tuple[Payload, int | None, int]] = deque()  # with its id, and its connection
        self._received_bytes = self._taken_bytes = 0  # each is written by one thread
        self._connection = 0
        self._subscribed = self._ever_subscribed = False
        self._complaint = ""
        self._refusal = ""
        metrics.checks["mqtt"] = lambda: self._subscribed
        metrics.mqtt_connected.set_function(lambda: self._subscribed)

        self._client.on_connect = self._on_connect
        self._client.on_subscribe = self._on_subscribe
        self._client.on_disconnect = self._on_disconnect
        self._client.on_connect_fail = lambda *_: self._complain("cannot be reached, or its TLS failed")
        self._client.on_message = self._on_stray
        for topic, format in topics.items():
            try:
                self._client.subscribe(topic)  # while there is no connection, this only checks the filter
            except ValueError:
                raise RadiofixError(f"{topic!r} is not an MQTT topic filter.") from None
            self._client.message_callback_add(topic, partial(self._on_message, format, f"mqtt:{format.name}"))

    async def run(self, stop: asyncio.Event) -> None:
        self._client.loop_start()
        try:
            while not stop.is_set():
                if self._refusal:
                    raise RadiofixError(f"The MQTT broker at {self.address} {self._refusal}")
                await asyncio.sleep(_ROUND_S)
                await self._forward()
        finally:
            self._client.on_disconnect = None
            self._client.disconnect()
            await asyncio.to_thread(self._client.loop_stop)
        # The broker will send the unacknowledged ones again. Those of QoS 0 have only this chance.
        self._waiting = deque(each for each in self._waiting if each[1] is None)
        await self._forward()

    async def _forward(self) -> None:
        taken = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if taken:
            await self._intake.sink.retry(partial(self._intake.deliver, [payload for payload, _, _ in taken]))
        for payload, message_id, connection in taken:
            self._taken_bytes += len(payload.body) + _PAYLOAD_BYTES
            if message_id is not None and connection == self._connection:  # else it may name another message
                self._client.ack(message_id, 1)

    def _on_message(self, format: Format, source: str, _: Client, __: Any, message: MQTTMessage) -> None:
        if not message.qos and self._received_bytes - self._taken_bytes > _MOST_WAITING_BYTES:
            self._metrics.dropped.labels("overflow").inc()
            return
        self._received_bytes += len(message.payload) + _PAYLOAD_BYTES
        payload = Payload(format, source, bytes(message.payload), now_ms(), message.topic)
        self._waiting.append((payload, message.mid if message.qos else None, self._connection))

    def _on_stray(self, client: Client, _: Any, message: MQTTMessage) -> None:
        """A message for a filter that an earlier run left in the broker's session."""
        client.ack(message.mid, message.qos)

    def _on_connect(self, client: Client, _: Any, __: Any, reason: ReasonCode, ___: Any) -> None:
        self._connection += 1
        if reason.is_failure:
            remedy = "Check the user and password; it must speak MQTT 5."
            self._refused(f"refused the connection ({reason}). {remedy}")
            return
        # A retained reading is of unknown age, and would put a long-gone tag on the map.
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        client.subscribe([(topic, options) for topic in self._topics])

    def _on_subscribe(self, _: Client, __: Any, ___: int, reasons: list[ReasonCode], ____: Any) -> None:
        denied = [topic for topic, reason in zip(self._topics, reasons, strict=False) if reason.is_failure]
        if len(denied) == len(self._topics):
            self._refused(f"lets this user read none of {', '.join(denied)}.")
            return
        if denied:
            _log.warning("The MQTT broker does not let this user read %s.", ", ".join(denied))
        self._subscribed = self._ever_subscribed = True
        self._complaint = ""
        granted = [topic for topic in self._topics if topic not in denied]
        _log.info("Subscribed to %s at %s.", ", ".join(granted), self.address)

    def _on_disconnect(self, _: Client, __: Any, ___: Any, reason: ReasonCode, ____: Any) -> None:
        self._subscribed = False
        self._connection += 1
        self._complain(f"hung up ({reason}). It does that, too, when two clients have one --mqtt-client-id")

    def _refused(self, why: str) -> None:
        """At the start this is a mistake in the set-up. Later, it must not stop HTTP and merging."""
        if self._ever_subscribed:
            self._complain(why.rstrip("."))
        else:
            self._refusal = why

    def _complain(self, complaint: str) -> None:
        if not (self._complaint or self._refusal):
            _log.warning("The MQTT broker at %s %s. Retrying.", self.address, complaint)
        self._complaint = complaint


def _client(broker: Broker) -> tuple[Client, str]:
    """A client that connects once its loop starts, and the broker's address, fit for a log."""
    try:
        url = urlsplit(broker.url if "://" in broker.url else f"mqtt://{broker.url}")
        host, port = url.hostname, url.port or _PORTS[url.scheme]
    except (ValueError, KeyError):
        host = None
    if not host or url.scheme not in _PORTS or url.path.strip("/"):
        raise RadiofixError("--mqtt must be mqtt://[user@]host[:port], or mqtts:// for TLS.")
    client = Client(CallbackAPIVersion.VERSION2, broker.client_id, protocol=MQTTv5, manual_ack=True)
    if url.username:
        client.username_pw_set(unquote(url.username), broker.password or unquote(url.password or "") or None)
    elif broker.password:
        raise RadiofixError("An MQTT password is given, so name its user, as in mqtt://user@host.")
    if url.scheme == "mqtts":
        try:
            client.tls_set_context(ssl.create_default_context(cafile=broker.ca or None))
        except OSError as error:
            raise RadiofixError(f"Cannot load the MQTT broker's CA from {broker.ca}: {error}") from None
    elif broker.ca:
        raise RadiofixError("An MQTT CA is given, so the address must start with mqtts://.")

    properties = Properties(PacketTypes.CONNECT)
    properties.SessionExpiryInterval = _SESSION_S
    properties.ReceiveMaximum = _UNACKNOWLEDGED  # a broker's own default, 20, would wait on every Kafka write
    properties.MaximumPacketSize = MAX_BODY_BYTES
    client.reconnect_delay_set(1, 5)
    client.connect_async(host, port, keepalive=30, clean_start=False, properties=properties)
    return client, f"{host}:{port}"
