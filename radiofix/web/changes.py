"""The changes that one reader of the live feed has not been sent yet."""

import msgspec
import numpy as np

from radiofix.signals.arrays import Texts
from radiofix.web.answers import Filter
from radiofix.web.view import View


class Changes:
    def __init__(self, view: View, wanted: Filter) -> None:
        self._view = view
        self._wanted = wanted
        self._version = -1
        self._rows = np.empty(0, np.int64)  # the slots that the reader knows, and whose they were
        self._devices: Texts = np.empty(0, object)

    def next(self) -> bytes | None:
        """A `Change` as JSON: at first everything, then what differs, and None if nothing does."""
        view, since = self._view, self._version
        if view.version == since:
            return None
        matching = view.matching(self._wanted)
        gone = self._devices[~matching[self._rows] | (view.taken[self._rows] > since)]
        self._version = view.version
        self._rows = np.flatnonzero(matching)
        self._devices = view.device[self._rows]
        fresh = self._rows[view.changed[self._rows] > since]
        if since >= 0 and not (len(gone) or len(fresh)):
            return None
        return b'{"gone":%b,"fixes":%b}' % (msgspec.json.encode(gone.tolist()), view.as_json(fresh))
