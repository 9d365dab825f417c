"""Live devices counted by floor, zone and type. A zone counts those in the zones inside it."""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from radiofix.web.answers import FloorCount, Occupancy, TypeCount, ZoneCount
from radiofix.web.directory import UNREGISTERED
from radiofix.web.view import View


def occupancy(view: View, types: Collection[str] = (), permitted: Collection[str] = ()) -> Occupancy:
    """Places count the devices of `types`, and the rest is of those `permitted`. No types stands for all."""
    directory, site = view.directory, view.directory.site
    live, listed = view.is_live(), directory.is_among(permitted)
    seen = live & listed[view.type] if permitted else live
    rows = live & directory.is_among(types)[view.type] if types else live
    floors = Counter(dict.fromkeys(site.floors, 0))
    zones = Counter({(zone.floor, zone.name): 0 for zone in site.zones})
    by_place = np.bincount(view.place[rows], minlength=len(view.places) + 1).tolist()
    for (floor, zone), number in view.places.items():
        if by_place[number] or not (site.floors or types):  # with no site file, any place that was in use
            floors[floor] += by_place[number]
            for each in directory.zones_at(floor, zone):
                zones[floor, each] += by_place[number]
    by_type = np.bincount(view.type[seen], minlength=len(listed)).tolist()
    return Occupancy(
        [FloorCount(*each) for each in floors.items()],
        [ZoneCount(*place, devices) for place, devices in zones.items()],
        [TypeCount(name, by_type[n]) for n, name in enumerate(directory.types.values(), 1) if listed[n]],
        int(view.time_ms[seen].max(initial=0)) or None,
    )


def by_zone_and_type(view: View) -> Counter[tuple[str, str, str]]:
    """By floor, zone and type, where there are any."""
    rows = np.flatnonzero(view.is_live() & (view.type > 0))
    places, types = list(view.places), list(view.directory.types.values())
    pairs, counts = np.unique((view.place[rows] - 1) * len(types) + view.type[rows] - 1, return_counts=True)
    found: Counter[tuple[str, str, str]] = Counter()
    for pair, devices in zip(pairs.tolist(), counts.tolist(), strict=True):
        floor, zone = places[pair // len(types)]
        for each in view.directory.zones_at(floor, zone):
            found[floor, each, types[pair % len(types)]] += devices
    return found


def by_type_and_status(view: View, missing_before_ms: int) -> Iterator[tuple[str, str, int]]:
    """Registered devices. A silent one whose last fix is older than that is missing."""
    types = ["", *view.directory.types.values()]
    heard, live = view.entry != UNREGISTERED, view.is_live()
    old = view.time_ms < missing_before_ms
    chosen = {"live": live, "silent": ~live & ~old, "missing": ~live & old}
    counts = {
        name: np.bincount(view.type[heard & rows], minlength=len(types)) for name, rows in chosen.items()
    }
    counts["unheard"] = np.bincount(view.directory.type[:UNREGISTERED], minlength=len(types)) - sum(
        counts.values()
    )
    for status, by_type in counts.items():
        yield from ((name, status, devices) for name, devices in zip(types, by_type.tolist(), strict=True))
