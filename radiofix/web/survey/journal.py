"""The survey file as it is taken: JSON Lines, one labelled scan a line, only ever added to or cut."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import msgspec

from radiofix.errors import RadiofixError


class LabelledScan(msgspec.Struct, omit_defaults=True):
    take: int
    device: str
    time: int
    x: float
    y: float
    floor: str
    rssi: dict[str, float]
    heading: float | None = None


_ROW_START = b'{"take":'
_decode = msgspec.json.Decoder(LabelledScan).decode


@dataclass
class SavedTake:
    """One stand, or one leg of a walk. Its lines are together in the file, from `offset` on."""

    number: int
    floor: str
    offset: int
    scans: int = 0
    # One place for each second that has a scan, so that a tag's stream of packets does not count as more.
    samples: dict[int, tuple[float, float]] = field(default_factory=dict)


class Journal:
    def __init__(self, file: BinaryIO, path: Path) -> None:
        self.path = path
        self.takes: list[SavedTake] = []
        self.revision = 0
        self._file = file
        self._load()

    @property
    def scans(self) -> int:
        return sum(take.scans for take in self.takes)

    def append(self, rows: Sequence[LabelledScan]) -> None:
        """Returns once the rows are on disk."""
        offset = self._file.seek(0, os.SEEK_END)
        lines = [msgspec.json.encode(row) + b"\n" for row in rows]
        self._file.write(b"".join(lines))
        self._sync()
        for row, line in zip(rows, lines, strict=True):
            self._index(row, offset)
            offset += len(line)

    def undo(self) -> SavedTake | None:
        """Removes the last take, if there is one."""
        if not self.takes:
            return None
        self._file.truncate(self.takes[-1].offset)
        self._sync()
        return self.takes.pop()

    def _load(self) -> None:
        self._file.seek(0)
        offset, line = 0, b"\n"
        for number, line in enumerate(self._file, 1):
            try:
                if text := line.decode("utf-8-sig").strip():
                    self._index(_decode(text), offset)
            except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
                if _is_torn(line):
                    self._file.truncate(offset)
                    return
                raise RadiofixError(
                    f"Line {number} of {self.path} is not as `radiofix survey` writes it ({error}). "
                    "Mend the line, or record into a new file: `radiofix train` takes several."
                ) from None
            offset += len(line)
        if not line.endswith(b"\n"):
            self._file.write(b"\n")

    def _index(self, row: LabelledScan, offset: int) -> None:
        if not self.takes or (self.takes[-1].number, self.takes[-1].floor) != (row.take, row.floor):
            self.takes.append(SavedTake(row.take, row.floor, offset))
        self.takes[-1].scans += 1
        self.takes[-1].samples[row.time // 1000] = (row.x, row.y)
        self.revision += 1

    def _sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self.revision += 1


def _is_torn(line: bytes) -> bool:
    """A power cut leaves the start of one line, or zeros, at the very end of the file."""
    start = line.rstrip(b"\0")[: len(_ROW_START)]
    return _ROW_START.startswith(start) and not (line.endswith((b"\n", b"}}")) or b"\r" in line)


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Opens or creates a survey file, for this process alone."""
    if path.suffix.lower() != ".jsonl":
        raise RadiofixError(f"A survey is recorded as JSON Lines: name the file {path.stem}.jsonl.")
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RadiofixError(
                f"Another `radiofix survey` has {path} open. Use another: `train` takes several."
            ) from None
        yield Journal(file, path)
