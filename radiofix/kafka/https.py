"""Requests to the HTTP services beside a Kafka cluster: its token endpoint and its Schema Registry."""

import ssl
from base64 import b64encode
from collections.abc import Mapping

from radiofix.settings import Settings

_TIMEOUT_S = 5


async def ask(
    settings: Settings, url: str, login: tuple[str, str] | None, form: Mapping[str, str] | None = None
) -> tuple[int, bytes]:
    """The status and body of a GET, or of a POST of the form. Raises OSError, whose text quotes no URL."""
    import aiohttp  # slow to import, and most clusters have neither service

    tls = ssl.create_default_context()
    if settings.kafka_ca:  # a private CA often signs these too
        tls.load_verify_locations(settings.kafka_ca)
    headers = {"Authorization": f"Basic {b64encode(':'.join(login).encode()).decode()}"} if login else {}
    try:
        async with (
            aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(_TIMEOUT_S)) as session,
            session.request(
                "POST" if form else "GET", url, data=form, ssl=tls, allow_redirects=False
            ) as answer,
        ):
            return answer.status, await answer.read()
    except aiohttp.ClientConnectorError as error:
        raise OSError(str(error)) from None
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise OSError(type(error).__name__) from None
