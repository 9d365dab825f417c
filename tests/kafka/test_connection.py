"""Settings for Kafka, right and wrong."""

import json

import pytest

from infra.services import free_port
from radiofix.errors import RadiofixError, UnavailableError
from radiofix.kafka.connection import client_arguments, open_admin
from radiofix.kafka.rejects import Refused
from radiofix.kafka.topics import ensure_topics
from radiofix.settings import Settings


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (Settings(kafka="kafka://127.0.0.1:9092"), "host:port"),
        (Settings(kafka="127.0.0.1:port"), "host:port"),
        (Settings(kafka_security="TLS"), "PLAINTEXT, SSL"),
        (Settings(kafka_security="ssl", kafka_ca="absent.pem"), "absent.pem"),
        (Settings(kafka_token_url="https://login"), "OAUTHBEARER"),
        (Settings(kafka_ca="ca.pem"), "SSL or SASL_SSL"),
        (Settings(kafka_username="me"), "SASL_SSL or SASL_PLAINTEXT"),
        (Settings(kafka_security="SASL_SSL", kafka_username="me"), "RADIOFIX_KAFKA_PASSWORD"),
    ],
)
def test_wrong_kafka_settings_are_named(settings, cause):
    with pytest.raises(RadiofixError, match=cause):
        client_arguments(settings)


async def test_missing_topics_are_made_and_others_left_alone(settings):
    await ensure_topics(settings, [settings.scans_topic], partitions=2)
    await ensure_topics(settings, [settings.scans_topic, settings.events_topic, ""], partitions=3)
    async with open_admin(settings) as admin:
        described = await admin.describe_topics([settings.scans_topic, settings.events_topic])
    counts = {topic["topic"]: len(topic["partitions"]) for topic in described}
    assert counts == {settings.scans_topic: 2, settings.events_topic: 3}


async def test_a_broker_that_is_down():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(UnavailableError, match=f"Cannot reach Kafka at {address}"):
        await ensure_topics(Settings(kafka=address), ["topic"])


@pytest.mark.parametrize("byte", [b"a", b"\x00", b"\xff"])
@pytest.mark.parametrize("size", [200_000, 999_990, 5_000_000])
def test_a_reject_always_fits_kafkas_default_limit(byte, size):
    encoded = Refused("too_large", "detail" * 10_000, byte * size, "scans", 0, 7).as_json()
    assert len(encoded) <= 1_000_000
    assert json.loads(encoded)["size"] == size
    assert json.loads(encoded)["truncated"] == (size > 200_000 or byte == b"\x00")
