"""Where the Redis primary is: at the URL's address, or where Sentinel or Cluster says.

A site's keys all lie in one Cluster slot, so in every case a plain client of one server will do.
"""

import time
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import redis
from redis.connection import parse_url
from redis.crc import key_slot
from redis.exceptions import AuthenticationError, ConnectionError, RedisError

from radiofix.errors import RadiofixError
from radiofix.settings import Settings, variable

Address = tuple[str, int]

_FRESH_S = 0.5  # so long is the answer of a Sentinel, or of a Cluster's node, relied on
_ASKING = {"protocol": 2, "socket_connect_timeout": 1, "socket_timeout": 1}
_FORMS = (
    f"{variable('redis')} must be redis://[user:password@]host:port[/db], rediss://…, unix://…, "
    "redis+sentinel://host:port,host:port/NAME or redis+cluster://host:port,host:port. "
    "In a password, write / ? # @ as %2F %3F %23 %40."
)


@dataclass
class Primary:
    url: str = field(repr=False)  # as redis-py reads it, with the first address
    shown: str  # with no user, password or options
    advisers: list[Address] = field(default_factory=list)  # Sentinels or nodes, in the order to ask
    service: str = ""  # the primary's name in Sentinel
    login: dict[str, str] = field(default_factory=dict, repr=False)  # to a Sentinel
    slot: int | None = None  # in a Cluster
    address: Address | None = None  # the latest answer
    _asked_s: float = -_FRESH_S

    @classmethod
    def of(cls, settings: Settings) -> Self:
        try:
            url = urlsplit(settings.redis.strip())
            scheme, _, mode = url.scheme.partition("+")
            if url.scheme == "unix":
                return cls(settings.redis, url.path)
            user, at, hosts = url.netloc.rpartition("@")
            usual_port = 26379 if mode == "sentinel" else 6379
            parsed = [urlsplit(f"//{host}") for host in hosts.split(",")]
            addresses = [(each.hostname or "", each.port or usual_port) for each in parsed]
        except ValueError:
            raise RadiofixError(_FORMS) from None
        service, _, database = url.path[1:].partition("/") if mode == "sentinel" else ("", "", url.path[1:])
        known = scheme in ("redis", "rediss") and (
            mode == "cluster" or service or not (mode or addresses[1:])
        )
        if not (known and all(host for host, _ in addresses)) or "@" in url.path + url.query + url.fragment:
            raise RadiofixError(_FORMS)
        options = dict(parse_qsl(url.query))
        login = {name: options.pop(f"sentinel_{name}", "") for name in ("username", "password")}
        plain = f"{scheme}://{user}{at}{parsed[0].netloc}/{database}?{urlencode(options)}"
        shown = ",".join(f"{host}:{port}" for host, port in addresses)
        primary = cls(plain, shown, addresses, unquote(service), login)
        if mode == "cluster":
            primary.use_cluster(settings.redis_prefix)
        return primary

    def use_cluster(self, prefix: str) -> None:
        if len({key_slot(f"{prefix}:{name}".encode()) for name in ("a", "b", "c}")}) > 1:
            raise RadiofixError(
                "On Redis Cluster a site's keys must share a slot, so their prefix needs a hash tag. "
                f"Set {variable('redis_prefix')}='{{{prefix.strip('{}')}}}' for every command."
            )
        self.slot = key_slot(prefix.encode())

    @property
    def is_due(self) -> bool:
        """Whether to call `ask` before the next command."""
        return bool(self.service or self.slot is not None) and time.monotonic() > self._asked_s + _FRESH_S

    def doubt(self) -> None:
        """Asks again soon, and another adviser first: a node that is cut off still names itself."""
        self._asked_s, self.advisers = -_FRESH_S, self.advisers[1:] + self.advisers[:1]

    def ask(self) -> None:
        """Brings `address` up to date. It blocks. While no adviser answers, the last address holds."""
        self._asked_s, failure = time.monotonic(), None
        for adviser in self.advisers:
            try:
                self.address, *others = self._answer_of(adviser)
            except RedisError as error:
                failure = failure if isinstance(failure, AuthenticationError) else error
            else:
                self.advisers = list(dict.fromkeys([adviser, *self.advisers, *others]))
                return
        if failure and self.address is None:
            self.doubt()
            raise failure

    def _answer_of(self, adviser: Address) -> list[Address]:
        """The primary, and any further advisers."""
        options: dict[str, Any] = parse_url(self.url) | _ASKING | {"host": adviser[0], "port": adviser[1]}
        if self.service:
            options |= {"db": 0} | {name: value or None for name, value in self.login.items()}
        with closing(redis.ConnectionPool(**options)) as pool:
            connection = pool.get_connection()
            question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)
            connection.send_command(*question if self.service else ("CLUSTER", "SLOTS"))
            reply: Any = connection.read_response()
        if self.service:
            nodes = [reply] if reply else []
        else:
            nodes = next((nodes for first, last, *nodes in reply if first <= self.slot <= last), [])
        if not nodes:
            raise ConnectionError(f"it knows no primary for {self.service or f'slot {self.slot}'}")
        return [(host.decode() if host else adviser[0], int(port)) for host, port, *_ in nodes]
