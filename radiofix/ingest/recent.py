"""A dictionary that forgets what has not been written for long, so that passers-by cannot fill memory."""

from typing import TypeVar

_KEPT = 200_000

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(dict[Key, Value]):
    """Read it by subscript: a key that it lacks gives the default."""

    def __init__(self, default: Value) -> None:
        self._default = default
        self._older: dict[Key, Value] = {}

    def __missing__(self, key: Key) -> Value:
        return self._older.get(key, self._default)

    def forget_old(self) -> None:
        """Call this for each batch. The last _KEPT keys that were written stay."""
        if len(self) > _KEPT:
            self._older = self.copy()
            self.clear()
