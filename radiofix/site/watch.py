"""Following a file, and the files that it names, while a service runs.

Files are polled by path, so it does not matter how one is replaced: written in place, renamed over, or
swapped by a symbolic link as Kubernetes does. That also works on network and Docker Desktop mounts, which
send no events.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Generic, NamedTuple, NoReturn, TypeAlias, TypeVar

from radiofix.errors import RadiofixError
from radiofix.service.tasks import pause
from radiofix.site.mistakes import QuotingError
from radiofix.site.schema import Uses

log = logging.getLogger(__name__)

Value = TypeVar("Value")


class Timing(NamedTuple):
    poll_s: float = 0.25
    quiet_s: float = 0.75  # since the last write, before an edit is read
    shrunk_quiet_s: float = 2.0  # the same for a file that got shorter: half a table is still a table
    retry_s: float = 30.0  # while there is a mistake, whose cause may lie outside the files


class _Stamp(NamedTuple):
    size: int = -1  # -1: there is no such file
    inode: int = 0
    modified_ns: int = 0
    changed_ns: int = 0  # moves even if a copy keeps the old modification time


_Stamps: TypeAlias = dict[Path, _Stamp]


class Watched(Generic[Value]):
    """What `read(path, uses)` gives, kept up to date by `follow`. The first reading's errors are raised."""

    def __init__(
        self,
        path: Path | None,
        read: Callable[[Path, Uses], Value] | Callable[[Path | None, Uses], Value],
        timing: Timing = Timing(),  # noqa: B008 (a tuple)
    ) -> None:
        self.path = path
        self._reader: Callable[..., Value] = read
        self._timing = timing
        self._stamps: _Stamps = {}  # of the files as they were last read, well or not
        self.current = self._read(self._stamps)
        self.revision = _digest(self._stamps)
        self.mistake = ""  # in the files as they are now; it names no device

    async def follow(self, adopt: Callable[[Value], Awaitable[object]] | None = None) -> NoReturn:
        """Takes up each edit. `adopt` sees it first, and may refuse it with a RadiofixError."""
        while True:
            settled = await self._edit()
            stamps: _Stamps = {}
            outcome = await asyncio.to_thread(self._try_reading, stamps)
            afterwards = await asyncio.to_thread(_restamp, stamps)
            if afterwards != _only(stamps, settled):  # written to meanwhile, or newly named: let it settle
                self._stamps = _only(stamps, self._stamps)
                continue
            self._stamps = stamps
            try:
                if isinstance(outcome, RadiofixError):
                    raise outcome
                if adopt:
                    await adopt(outcome)
            except RadiofixError as error:
                self._report(error)
            else:
                self.current, self.revision, self.mistake = outcome, _digest(stamps), ""
                log.info("Took up the edit to %s.", self.path)

    async def _edit(self) -> _Stamps:
        """Waits until the files have changed and lie still, or until a mistake is due another try."""
        seen, seen_at = self._stamps, time.monotonic()
        while True:
            await pause(self._timing.poll_s)
            if (stamps := await asyncio.to_thread(_restamp, seen)) != seen:
                seen, seen_at = stamps, time.monotonic()
            elif time.monotonic() - seen_at >= self._quiet_needed_s(seen):
                return seen

    def _quiet_needed_s(self, stamps: _Stamps) -> float:
        if stamps == self._stamps:
            return self._timing.retry_s if self.mistake else float("inf")
        shrunk = any(stamp.size < self._stamps[path].size for path, stamp in stamps.items())
        return self._timing.shrunk_quiet_s if shrunk else self._timing.quiet_s

    def _read(self, stamps: _Stamps) -> Value:
        """Stamps each file before it is opened, so that no later write can go unnoticed."""

        def uses(path: Path) -> None:
            stamps.setdefault(path, _stamp(path))

        if self.path:
            uses(self.path)
        return self._reader(self.path, uses)

    def _try_reading(self, stamps: _Stamps) -> Value | RadiofixError:
        try:
            return self._read(stamps)
        except RadiofixError as error:
            return error
        except Exception as error:  # no edit may stop a service; an unforeseen error's text may name a device
            cause = error.strerror if isinstance(error, OSError) else type(error).__name__
            return RadiofixError(f"{self.path} cannot be read: {cause}")

    def _report(self, error: RadiofixError) -> None:
        mistake = error.cause if isinstance(error, QuotingError) else str(error)
        if mistake != self.mistake:
            log.error("Keeping the last good %s. The edit has a mistake: %s", self.path, mistake)
        self.mistake = mistake


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except OSError:
        return _Stamp()
    return _Stamp(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def _restamp(stamps: _Stamps) -> _Stamps:
    return {path: _stamp(path) for path in stamps}


def _only(paths: Iterable[Path], stamps: _Stamps) -> _Stamps:
    return {path: stamps.get(path, _Stamp()) for path in paths}


def _digest(stamps: _Stamps) -> str:
    return hashlib.blake2b(repr(list(stamps.values())).encode(), digest_size=8).hexdigest()
