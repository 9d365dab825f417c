"""The life of an OAuth token. Logging in to a real broker with one is in system/test_secured.py."""

import time

import pytest

from radiofix.errors import RadiofixError
from radiofix.kafka.oauth import ClientCredentials, TokenError
from radiofix.settings import Settings
from tests.ingest.platform import token_server


async def test_a_token_is_renewed_half_way_and_outlives_its_endpoint_until_it_expires(monkeypatch):
    def after(seconds):
        monkeypatch.setattr(time, "time", lambda: start_s + seconds)
        return provider.token()

    start_s = time.time()
    with token_server("client", "s%2Bcret", life_s=100) as server:
        login = Settings(kafka_token_url=server.url, kafka_username="client", kafka_password="s+cret")
        provider = ClientCredentials(login)
        assert await after(0) == await after(40) != (second := await after(60))
        assert len(server.asked) == 2
    assert await after(150) == second
    with pytest.raises(TokenError, match="cannot be reached") as trouble:
        await after(170)
    assert not trouble.value.is_refusal


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (Settings(), "RADIOFIX_KAFKA_TOKEN_URL"),
        (Settings(kafka_token_url="https://login", kafka_extensions="cluster"), "name=value"),
    ],
)
def test_wrong_settings_are_named(settings, cause):
    with pytest.raises(RadiofixError, match=cause):
        ClientCredentials(settings)
