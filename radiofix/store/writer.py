"""A group's state in Redis: reading it, and storing a batch.

A small batch is one call of `write.lua`. But Lua hashes and copies every argument, which for snapshots would
be half of Redis's work. So of a large batch the script stores only the fixes, and a transaction the state.
That fails if any of the state, or the list of the forgotten, has changed since the script checked them.
"""

import hashlib
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib.resources import files
from itertools import accumulate, compress, count, pairwise
from operator import add, itemgetter
from typing import Any, Literal, NamedTuple

import msgspec
from redis.asyncio import Redis
from redis.exceptions import NoScriptError

from radiofix.service.clock import now_ms
from radiofix.service.status import Status
from radiofix.settings import Settings
from radiofix.store.connection import retry_redis
from radiofix.store.keys import FEED_SPAN_MS, FEED_TTL_MS, STATE_TTL_MS, Keys

_SCRIPT = files(__package__).joinpath("write.lua").read_bytes()
_SCRIPT_SHA = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest().encode()
_LEAST_FIX_TTL_MS = 60_000  # a worker that lags far behind still gives fixes that can be read
_AGE_STEP_MS = 10_000  # each lifetime takes an entry in the feed, so there are few
_SLOW_CLOCK_MS = 30_000
_THIRTEEN_DIGITS = 10**12  # epoch milliseconds, from September 2001
_PAGE = 2_000
_LARGE_BATCH = 200  # snapshots


class Checkpoint(msgspec.Struct, array_like=True, frozen=True):
    """How far a partition's snapshots have got."""

    version: int = 0  # counts the writes
    offset: int = -1  # of the last record applied
    caught_up_ms: int = 0  # the records after it arrived later than this
    writer: str = ""  # lets a worker know its own write, should the answer get lost
    digest: int = 0  # of the last record applied; 0 if unknown, and then so is `caught_up_ms`


@dataclass
class PartitionWrite:
    """What a write does to one partition."""

    before: Checkpoint
    after: Checkpoint | None = None  # None: it is only checked, and kept from expiring
    kept: list[str] = field(default_factory=list)
    snapshots: list[bytes] = field(default_factory=list)  # of those kept
    deleted: list[str] = field(default_factory=list)

    @property
    def progress(self) -> bytes:
        return msgspec.json.encode(self.after or self.before)

    @property
    def pairs(self) -> list[bytes]:
        return _interleave(map(str.encode, self.kept), self.snapshots)


class NewestFixes(NamedTuple):
    """Each device's newest fix in a batch."""

    devices: Sequence[str] = ()
    messages: Sequence[bytes] = ()
    times_ms: Sequence[int] = ()
    registered: Sequence[bool] = ()  # these are also kept as last seen
    ages_ms: Sequence[int] = ()  # since their scans arrived


class WriteResult(NamedTuple):
    # "repeated": stored by an earlier try. "stale": another worker has written to one of the partitions.
    # "forgotten": a device has been forgotten since `forgotten_ms`. After the last two, nothing is stored.
    verdict: Literal["stored", "repeated", "stale", "forgotten"]
    overtaken: int = 0  # fixes that were older than the stored ones
    emptied: Sequence[int] = ()  # partitions of which Redis had lost data; it now has only this write's


class Writer:
    """Each call waits for as long as Redis is down or full."""

    def __init__(self, redis: Redis, settings: Settings, status: Status, fix_ttl_ms: int) -> None:
        self._redis: Any = redis  # its types allow for replies as text, which ours never are
        self._fix_ttl_ms = fix_ttl_ms
        self._retry = partial(retry_redis, status, settings, "storing")
        keys = self._keys = Keys(settings.redis_prefix)
        self._state = partial(keys.state, settings.group)
        self._progress = keys.progress(settings.group, settings.scans_topic)
        self._fence, self._state_ttl_ms = keys.fence(settings.group), max(STATE_TTL_MS, 2 * fix_ttl_ms)
        self._fixed_keys = (
            self._progress,
            keys.states,
            keys.forgotten,
            keys.feed,
            keys.feed_seq,
            keys.last_seen,
            self._fence,
        )
        self._fixed_plan = {
            "fix_ttl_ms": fix_ttl_ms,
            "feed_span_ms": FEED_SPAN_MS,
            "feed_ttl_ms": str(FEED_TTL_MS),
            "state_ttl_ms": str(self._state_ttl_ms),
            "prefix_bytes": len(keys.position("").encode()),
        }

    async def progress(self, partitions: Collection[int]) -> dict[int, Checkpoint]:
        stored = await self._retry(lambda: self._redis.hgetall(self._progress))
        return {
            number: msgspec.json.decode(stored.get(b"%d" % number, b"[]"), type=Checkpoint)
            for number in partitions
        }

    async def snapshots(self, partition: int) -> AsyncIterator[dict[str, bytes]]:
        """A page at a time. A device may come twice."""
        cursor = None
        while cursor != 0:
            scan = partial(self._redis.hscan, self._state(partition), cursor or 0, count=_PAGE)
            cursor, page = await self._retry(scan)
            yield {device.decode(): snapshot for device, snapshot in page.items()}

    async def write(
        self, writes: Mapping[int, PartitionWrite], fixes: NewestFixes, forgotten_ms: int
    ) -> WriteResult:
        fixes, ttls_ms = self._by_lifetime(fixes)
        registered = list(compress(count(1), fixes.registered))  # counted from 1, as Lua does
        large = sum(len(write.kept) for write in writes.values()) >= _LARGE_BATCH
        plan = self._fixed_plan | {
            "fixes_only": large,
            "forgotten_ms": str(forgotten_ms),
            "runs": [{"ttl_ms": str(ttl_ms), "fixes": size} for ttl_ms, size in ttls_ms.items()],
            "times_sort_as_text": min(fixes.times_ms, default=0) >= _THIRTEEN_DIGITS,
            "registered": registered,
            "slow_arrivals_ms": _slow_arrivals_ms(fixes) if registered else {},
            "partitions": [
                {
                    "number": number,
                    "version": write.before.version,
                    "progress": write.progress.decode(),
                    "changed": write.after is not None,
                    "kept": len(write.kept),
                    "deleted": len(write.deleted),
                }
                for number, write in writes.items()
            ],
        }
        prefix = self._keys.position("")
        keys = [*self._fixed_keys, *map(self._state, writes), *(prefix + device for device in fixes.devices)]
        command = [b"EVALSHA", _SCRIPT_SHA, b"%d" % len(keys), *map(str.encode, keys)]
        command.append(msgspec.json.encode(plan))
        command += fixes.messages
        bounds = pairwise(accumulate(ttls_ms.values(), initial=0))
        command += [b"\n".join(fixes.messages[first:last]) for first, last in bounds]
        for write in () if large else writes.values():
            command += write.pairs
            command += map(str.encode, write.deleted)
        return await self._retry(partial(self._store, _pack(command), writes if large else None))

    def _by_lifetime(self, fixes: NewestFixes) -> tuple[NewestFixes, Mapping[int, int]]:
        """The fixes in runs of one lifetime, and the length of each run.

        The older its scan, the shorter a fix lives: a backlog must not keep on the map what left long ago.
        """
        if max(fixes.ages_ms, default=0) < _AGE_STEP_MS:
            return fixes, {self._fix_ttl_ms: len(fixes.devices)}
        by_age = sorted(zip(*fixes, strict=True), key=itemgetter(-1))
        fixes, least_ms = NewestFixes(*zip(*by_age, strict=True)), min(self._fix_ttl_ms, _LEAST_FIX_TTL_MS)
        spent_ms = (max(age, 0) // _AGE_STEP_MS * _AGE_STEP_MS for age in fixes.ages_ms)
        return fixes, Counter(max(self._fix_ttl_ms - spent, least_ms) for spent in spent_ms)

    async def _store(self, script_call: bytes, large: Mapping[int, PartitionWrite] | None) -> WriteResult:
        pool = self._redis.connection_pool
        connection = await pool.get_connection()
        try:
            if large is None:
                return await self._call_script(connection, script_call)
            watched = self._keys.forgotten, self._fence, *map(self._state, large)
            while True:
                await _exchange(connection, [[b"WATCH", *map(str.encode, watched)]])
                result = await self._call_script(connection, script_call)
                if result.verdict != "stored":
                    await _exchange(connection, [[b"UNWATCH"]])
                    return result
                if replies := await _exchange(connection, self._transaction(large, result.emptied)):
                    for failure in (reply for reply in replies if isinstance(reply, Exception)):
                        raise failure
                    return result
        except BaseException:
            await connection.disconnect(nowait=True)  # after a failover, the address leads to another server
            raise
        finally:
            await pool.release(connection)

    async def _call_script(self, connection: Any, packed: bytes) -> WriteResult:
        await connection.send_packed_command(packed)
        try:
            verdict, *counts = await connection.read_response()
        except NoScriptError:
            await self._redis.script_load(_SCRIPT)
            return await self._call_script(connection, packed)
        overtaken, *emptied = counts or [0]
        return WriteResult(verdict.decode(), overtaken, emptied)

    def _transaction(self, writes: Mapping[int, PartitionWrite], emptied: Sequence[int]) -> list[list[bytes]]:
        """What the last part of `write.lua` does."""
        ttl_ms, progress = b"%d" % self._state_ttl_ms, self._progress.encode()
        commands, reached = [[b"MULTI"]], list[bytes]()
        for number, write in writes.items():
            state = self._state(number).encode()
            if number in emptied:
                commands.append([b"DEL", state])
            if write.kept:
                commands.append([b"HSET", state, *write.pairs])
            elif write.after:
                commands.append([b"SET", self._fence.encode(), b"", b"PX", ttl_ms])
            if write.deleted:
                commands.append([b"HDEL", state, *map(str.encode, write.deleted)])
            commands.append([b"PEXPIRE", state, ttl_ms])
            if write.after or number in emptied:
                reached += b"%d" % number, write.progress
        return [*commands, [b"HSET", progress, *reached], [b"PEXPIRE", progress, ttl_ms], [b"EXEC"]]


async def _exchange(connection: Any, commands: list[list[bytes]]) -> Any:
    """The reply to the last command."""
    await connection.send_packed_command(b"".join(map(_pack, commands)))
    return [await connection.read_response() for _ in commands][-1]


def _slow_arrivals_ms(fixes: NewestFixes) -> dict[str, int]:
    """Of fixes from slow clocks, by number. By their own times, they would never replace a last-seen fix."""
    at_ms, pairs = now_ms(), enumerate(zip(fixes.times_ms, fixes.ages_ms, strict=False), 1)
    if min(map(add, fixes.times_ms, fixes.ages_ms), default=at_ms) >= at_ms - _SLOW_CLOCK_MS:
        return {}
    return {str(n): at_ms - age for n, (time_ms, age) in pairs if time_ms + age < at_ms - _SLOW_CLOCK_MS}


def _pack(command: list[bytes]) -> bytes:
    """In Redis's protocol. The packers of redis-py and hiredis would cost more than the rest of a write."""
    return b"".join(
        [b"*%d" % len(command), *_interleave(map(_bulk_header, map(len, command)), command), b"\r\n"]
    )


@lru_cache(1 << 14)
def _bulk_header(size: int) -> bytes:
    return b"\r\n$%d\r\n" % size


def _interleave(first: Iterable[bytes], second: list[bytes]) -> list[bytes]:
    both = second + second
    both[::2], both[1::2] = first, second
    return both
