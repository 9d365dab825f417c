"""A site as the API needs it. A large register takes a while, so after an edit this is made in a thread."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from radiofix.signals.arrays import Texts
from radiofix.site.site import Site
from radiofix.store.lookup import Names, folded

Types = frozenset[str]  # folded; "" stands for a device with none


class Directory:
    def __init__(self, site: Site, limits: Iterable[Types] = ()) -> None:
        """`limits` are the sets of types that tokens are limited to."""
        self.site = site
        self.names = Names(site.names, site.types)
        self.types = {folded(spelt): spelt for spelt in dict.fromkeys(site.types.values())}
        fold = {spelt: key for key, spelt in self.types.items()}
        self.type_of = {device: fold[spelt] for device, spelt in site.types.items()}
        self.words = {device: self.names.words(device) for device in site.names}
        self.devices: Texts = np.array(list(site.names), object)
        self._type_numbers = {key: number for number, key in enumerate(["", *self.types])}
        self.device_types = np.array([self.type_number(device) for device in site.names], np.intp)
        self._around = {(zone.floor, zone.name): (zone.name, *zone.within) for zone in site.zones}
        self.limited_names = {types: self._names_of(types) for types in limits}
        for names in (self.names, *self.limited_names.values()):
            names.named("")  # builds its index here, and not in the first lookup

    def type_number(self, device: str) -> int:
        """0 for none, and then in the order of `types`."""
        return self._type_numbers[self.type_of.get(device, "")]

    def is_among(self, types: Collection[str]) -> np.ndarray:
        """For each type number, whether it is one of these. No types stands for all."""
        return np.array([not types or key in types for key in self._type_numbers])

    def zones_at(self, floor: str, zone: str | None) -> tuple[str, ...]:
        """A fix's zone, and those that it lies inside."""
        return () if zone is None else self._around.get((floor, zone), (zone,))

    def differing(self, other: "Directory") -> Iterator[str]:
        """The devices that have another name or type there."""
        ours, theirs = self.site, other.site
        for device in ours.names.keys() | theirs.names.keys():
            same_name = ours.names.get(device) == theirs.names.get(device)
            if not same_name or ours.types.get(device) != theirs.types.get(device):
                yield device

    def _names_of(self, types: Types) -> Names:
        seen = [device for device, key in self.type_of.items() if key in types]
        return Names({device: self.site.names[device] for device in seen}, self.site.types)
