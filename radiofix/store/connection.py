"""Reaching Redis. No message from here holds the URL, which may hold a password."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
import redis.asyncio
from redis.exceptions import AuthenticationError, BusyLoadingError, RedisError, ResponseError

from radiofix.errors import RadiofixError, UnavailableError
from radiofix.service.status import Result, Status
from radiofix.settings import Settings, variable

_OPTIONS: dict[str, Any] = {"protocol": 2, "socket_connect_timeout": 3, "socket_timeout": 10}


def redis_address(settings: Settings) -> str:
    """Where Redis is, fit to be shown: no user, password or options."""
    scheme = settings.redis.partition("://")[0].lower()
    for mode in ("sentinel", "cluster"):
        if mode in scheme:
            raise _unsupported(mode)
    try:
        url = urlsplit(settings.redis)
        if scheme == "unix":
            return url.path
        if scheme in ("redis", "rediss") and url.hostname and "@" not in url.path + url.query + url.fragment:
            return f"{url.hostname}:{url.port or 6379}"
    except ValueError:
        pass
    raise RadiofixError(
        f"{variable('redis')} must be redis://[user:password@]host:port[/db], rediss://… or unix://…. "
        "In a password, write / ? # @ as %2F %3F %23 %40."
    )


def explain(error: RedisError, settings: Settings) -> RadiofixError:
    """What to tell the user about an error from Redis."""
    where = f"Redis at {redis_address(settings)}"
    if isinstance(error, AuthenticationError):
        return RadiofixError(
            f"{where} refused the login. Check the user and password in {variable('redis')}."
        )
    if isinstance(error, BusyLoadingError):
        return UnavailableError(f"{where} is loading its data.")
    if isinstance(error, ResponseError):
        return RadiofixError(f"{where} refused a command: {error}")
    if "CERTIFICATE" in str(error):
        return RadiofixError(
            f"TLS with {where} failed ({error}). Add ?ssl_ca_certs=FILE to {variable('redis')}."
        )
    return UnavailableError(f"Cannot reach {where} ({str(error).rstrip('.')}). Check {variable('redis')}.")


async def retry_redis(
    status: Status, settings: Settings, task: str, attempt: Callable[[], Awaitable[Result]]
) -> Result:
    """Repeats `attempt` for as long as Redis is down or refuses it, as a full one does."""

    async def explained() -> Result:
        try:
            return await attempt()
        except RedisError as error:
            raise UnavailableError(str(explain(error, settings))) from None

    return await status.retry("redis", task, explained)


@contextmanager
def open_redis(settings: Settings, *, writing: bool = False) -> Iterator[redis.Redis]:
    """A client that has answered. Replies are bytes. Errors from Redis leave as RadiofixErrors."""
    try:
        with _client(redis.Redis, settings) as client:
            _check_mode(client.execute_command("HELLO", 2), writing)
            yield client
    except RedisError as error:
        raise explain(error, settings) from None


@asynccontextmanager
async def open_redis_async(
    settings: Settings, *, writing: bool = False
) -> AsyncIterator[redis.asyncio.Redis]:
    """As `open_redis`. After an outage the client's next command connects again."""
    try:
        async with _client(redis.asyncio.Redis, settings) as client:
            _check_mode(await client.execute_command("HELLO", 2), writing)
            yield client
    except RedisError as error:
        raise explain(error, settings) from None


def _client(kind: Any, settings: Settings) -> Any:
    redis_address(settings)
    try:
        client = kind.from_url(settings.redis, **_OPTIONS)
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # a misspelt option shows only here
    except (TypeError, ValueError) as error:
        raise RadiofixError(f"{variable('redis')} has a wrong option: {error}") from None
    return client


def _check_mode(hello: list[Any], writing: bool) -> None:
    """HELLO needs no rights, unlike INFO."""
    server = dict(zip(hello[::2], hello[1::2], strict=True))
    if server[b"mode"] != b"standalone":
        raise _unsupported(server[b"mode"].decode())
    if writing and server[b"role"] != b"master":
        raise RadiofixError(f"{variable('redis')} names a read-only replica. Name the primary.")


def _unsupported(mode: str) -> RadiofixError:
    return RadiofixError(
        f"Redis {mode.title()} is not supported. Set {variable('redis')} to one primary, "
        "or to an address that follows the primary."
    )
