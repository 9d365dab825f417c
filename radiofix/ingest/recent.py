"""A dictionary that forgets what has not been written for long, so that passers-by cannot fill memory."""

from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """Keeps at least the last `size` keys written, and at most twice as many."""

    def __init__(self, size: int = 200_000) -> None:
        self._size = size
        self._newer: dict[Key, Value] = {}
        self._older: dict[Key, Value] = {}

    def get(self, key: Key, default: Value) -> Value:
        return self._newer[key] if key in self._newer else self._older.get(key, default)

    def __setitem__(self, key: Key, value: Value) -> None:
        if len(self._newer) >= self._size:
            self._newer, self._older = {}, self._newer
        self._newer[key] = value
