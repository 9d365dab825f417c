"""The changes that one reader of the live feed has not been sent yet."""

import numpy as np

from radiofix.signals.arrays import Int64s, Texts
from radiofix.web.answers import Filter
from radiofix.web.view import View


class Changes:
    def __init__(self, view: View, wanted: Filter) -> None:
        self._view = view
        self._wanted = wanted
        self._version = -1
        self._known = np.empty(0, bool)  # the slots that the reader knows
        self._devices: Texts = np.empty(0, object)  # and whose they were

    def next(self) -> tuple[list[str], Int64s] | None:
        """The devices that are gone, and the slots to send: at first all. None if nothing is new."""
        view, since = self._view, self._version
        if view.version == since:
            return None
        matching, rows = view.matching(self._wanted), np.flatnonzero(self._known)
        gone = self._devices[~matching[rows] | (view.taken[rows] > since)]
        unsent = matching.copy()
        unsent[rows] &= view.changed[rows] > since
        self._version, self._known, self._devices = view.version, matching, view.device[matching]
        return (gone.tolist(), np.flatnonzero(unsent)) if since < 0 or len(gone) or unsent.any() else None
