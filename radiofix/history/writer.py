"""Kafka's records into the tables, exactly once.

Each commit holds how far its table has got in each partition. Moves are committed before stays, and reading
resumes where the stays are, so after a crash between the two the moves are passed over.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import polars as pl

from radiofix.history.layouts import DAY_MS, HOUR_MS, OPEN_HOUR
from radiofix.history.stays import StayTracker, StoredMove, moves_frame
from radiofix.history.table import HistoryTable
from radiofix.history.tables import Tables
from radiofix.kafka.records import Record
from radiofix.service.clock import now_ms

OUTCOMES = ("recorded", "repeated", "forgotten", "unreadable")  # of a move
_REPEATS_MS = 6 * HOUR_MS  # a lost device's last move is remembered this long, to know its repeats

_decode = msgspec.json.Decoder(StoredMove).decode_lines


class Bookmark(NamedTuple):
    """How far a table has got in a partition."""

    offset: int = 0  # of the next record
    newest_ms: int = 0  # of the records' timestamps, which tell a topic from a later one of the same name

    def includes(self, record: Record) -> bool:
        return record.offset < self.offset and record.timestamp <= self.newest_ms


class HistoryWriter:
    """After any error it no longer matches the tables: make a new one."""

    def __init__(self, tables: Tables, topic: str, partitions: Iterable[int]) -> None:
        self._tables, self._topic = tables, topic
        # In this order, so that the moves are never behind the stays, whatever another recorder does.
        tables.stays.create()
        tables.moves.create()
        self.positions = {partition: self._position(tables.stays, partition) for partition in partitions}
        self._in_moves = {partition: self._position(tables.moves, partition) for partition in self.positions}
        self._stays = StayTracker(_recent_stays(tables.stays))

    def write(self, records: Sequence[Record]) -> Counter[str]:
        """Takes each partition's records in order. Returns how many moves had each of OUTCOMES."""
        forgotten = self._tables.forgotten_until()
        dropped = self._stays.forget(forgotten)
        counts, fresh = Counter[str](), list[StoredMove]()
        reached, past_moves = dict[int, Bookmark](), set[int]()
        for record in records:
            if self.positions[record.partition].includes(record):
                continue
            moves = self._follow(record, forgotten, counts)
            if not self._in_moves[record.partition].includes(record):
                fresh += moves
                past_moves.add(record.partition)
            newest_ms = max(self.positions[record.partition].newest_ms, record.timestamp)
            reached[record.partition] = self.positions[record.partition] = Bookmark(
                record.offset + 1, newest_ms
            )
        if fresh:
            ahead = {partition: reached[partition] for partition in past_moves}
            self._tables.moves.commit(self._tables.moves.write(moves_frame(fresh)), (), self._numbers(ahead))
        if reached or dropped:
            self._commit_stays(reached)
        counts["recorded"] = len(fresh)
        return counts

    def end_stale_stays(self) -> None:
        """For devices whose worker lost its state, and so never said that they were lost."""
        if self._stays.end_stale(now_ms() - DAY_MS):
            self._commit_stays({})

    def _follow(self, record: Record, forgotten: Mapping[str, int], counts: Counter[str]) -> list[StoredMove]:
        moves = []
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            moves = _decode(record.value or b"")
        counts["unreadable"] += not moves
        kept, latest_ms = [], now_ms() + DAY_MS
        for move in moves:
            if move.time > latest_ms:  # every later move of its device would count as a repeat
                counts["unreadable"] += 1
            elif move.device in forgotten and min(move.time, record.timestamp) <= forgotten[move.device]:
                counts["forgotten"] += 1
            elif self._stays.follow(move):
                kept.append(move)
            else:
                counts["repeated"] += 1
        return kept

    def _commit_stays(self, reached: Mapping[int, Bookmark]) -> None:
        table = self._tables.stays
        were_open = [file for file in table.files if file.hour == OPEN_HOUR]
        table.commit(table.write(self._stays.take_rows()), were_open, self._numbers(reached))

    def _position(self, table: HistoryTable, partition: int) -> Bookmark:
        return Bookmark(*(table.number(name) or 0 for name in self._names(partition)))

    def _numbers(self, positions: Mapping[int, Bookmark]) -> dict[str, int]:
        return {
            name: number
            for partition, position in positions.items()
            for name, number in zip(self._names(partition), position, strict=True)
        }

    def _names(self, partition: int) -> list[str]:
        return [f"radiofix/{self._topic}/{partition}/{field}" for field in Bookmark._fields]


def _recent_stays(table: HistoryTable) -> pl.DataFrame:
    newest_ms = max((file.last_ms for file in table.files if file.hour != OPEN_HOUR), default=0)
    recent = table.scan(table.between(newest_ms - _REPEATS_MS, OPEN_HOUR))
    with table.reaching():
        return recent.filter(pl.col("until").is_null() | pl.col("zone").is_null()).collect()
