"""Placed scans against the survey, AP by AP.

Counts are weighted so that a place counts for a few scans at most. An array of `source` numbers says
which surveyed AP each live AP is compared with: itself, as a rule, or the one whose id it may have taken.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from radiofix.models.levels import strength
from radiofix.models.reception import Reception
from radiofix.signals.arrays import Bools, Float32s, Float64s, Int32s, Int64s, row_of_each
from radiofix.signals.scans import Scans
from radiofix.signals.survey import Survey
from radiofix.upkeep.adapt.traffic import device_numbers, visits
from radiofix.upkeep.conflicts import Conflicts, at_odds

NEAR_M = 5.0
_MOST_CONFLICTING = 12
_CONFLICTS_TO_JUDGE = 12.0
_SUSPICIOUS = 1.2  # times the conflict of the site's typical AP


class Residuals(NamedTuple):
    """How each live AP's levels agree with a map. Readings at the edge of range count for less."""

    readings: Float64s
    offset_db: Float64s
    scatter_db: Float64s  # about that offset

    @property
    def error_db(self) -> Float64s:
        return np.hypot(self.offset_db, self.scatter_db)


class Comparison:
    def __init__(self, located: Survey, surveyed: Reception, source: Int64s) -> None:
        """`source` is -1 for an AP that is not trusted. Each device's gain is measured on the others."""
        self.surveyed, self._source = surveyed, source
        self._row = row_of_each(located.scans.indptr)
        raw, place = Reception.of(located)
        self.expected = surveyed.at(raw.floor, raw.xy)
        self._place = place[self._row]
        self._weight = (raw.weight / np.bincount(place))[self._place]
        self.located = self._without_gain(located, source)
        self.live = Reception.of(self.located)[0]
        self.heard = self.live.weight @ self.live.rate
        due = self.live.weight @ self.expected.rate
        # Live scans may each hold fewer readings than the survey's, or more.
        self.fullness = float(self.heard[source >= 0].sum() / due[source[source >= 0]].sum())
        self.due = self.fullness * due

    @cached_property
    def places(self) -> Int64s:
        """(a,) at how many places each AP was heard."""
        return np.bincount(self.live.rate.indices, minlength=len(self.heard))

    @cached_property
    def devices(self) -> Int64s:
        """(a,) how many devices heard each AP."""
        scans, count = self.located.scans, len(self.heard)
        pairs = np.unique(device_numbers(scans)[self._row] * count + scans.ap)
        return np.bincount(pairs % count, minlength=count)

    @cached_property
    def due_nearby(self) -> Float64s:
        """(a,) readings due close to each AP."""
        expected = self.expected
        nearby = expected.nearby(self.surveyed.peaks())
        return min(self.fullness, 1.0) * (
            self.live.weight @ expected.with_values(expected.rate.data * nearby)
        )

    @cached_property
    def covered_share(self) -> Float64s:
        """(a,) how much of each surveyed AP's range the scans passed through. Loud places count most."""
        loudness = self.surveyed.with_values(self.surveyed.strength.data**2)
        covered = self.covers(self.surveyed.floor, self.surveyed.xy)
        return (covered @ loudness) / np.maximum(loudness.sum(axis=0), 1e-9)

    @cached_property
    def spilling_share(self) -> Float64s:
        """(a,) how much of each live AP's range lies just beyond the scans, going by their last places."""
        surveyed, live = self.surveyed, self.live
        distance_m, nearest = live.nearest(surveyed.floor, surveyed.xy)
        loudness = live.with_values(live.strength.data**2)
        inside, beyond = (
            np.bincount(nearest[distance_m <= reach_m], minlength=len(live.xy)) @ loudness
            for reach_m in (NEAR_M, 3 * NEAR_M)
        )
        return 1 - inside / np.maximum(beyond, 1e-9)

    def covers(self, floor: Int32s, xy: Float64s) -> Bools:
        return self.live.nearest(floor, xy)[0] <= NEAR_M

    def fit(self, source: Int64s) -> Residuals:
        return self._fit(*self._expected_dbm(self.located.scans, source))

    def conflicting(self) -> tuple[Bools, Bools]:
        """Where scans hear few APs: those at odds with the rest, and those that agree with the rest.

        The worst is set aside and the others are judged again, which clears its neighbours.
        """
        scans, count = self.located.scans, len(self.heard)
        standing_for = np.where(self._source >= 0, self._source, np.arange(count))
        weight = self._weight * self.surveyed.reliability(scans.rssi_dbm)
        smoothed = self.surveyed.at(self.surveyed.floor, self.surveyed.xy)
        counted = (self.surveyed.peaks() > 0)[standing_for] & (self.heard > 0)
        conflicting = np.zeros(count, bool)
        for _ in range(_MOST_CONFLICTING):
            kept = counted[scans.ap]
            rest = scans.keeping(kept)
            conflicts = Conflicts(smoothed.only(np.isin(smoothed.rate.indices, standing_for[counted])))
            conflict = conflicts.of(replace(rest, ap=standing_for[rest.ap].astype(np.int32)))
            sure = weight[kept] * ~np.isnan(conflict)
            total = np.bincount(rest.ap, sure, count)
            mean = np.bincount(rest.ap, sure * np.nan_to_num(conflict), count) / np.maximum(total, 1e-9)
            judged = (total >= _CONFLICTS_TO_JUDGE) & (2 * total >= np.bincount(scans.ap, weight, count))
            if not at_odds(mean, judged).any():
                break
            worst = np.argmax(mean * judged)
            conflicting[worst], counted[worst] = True, False
        return conflicting, judged & (mean <= _SUSPICIOUS * np.median(mean[judged] if judged.any() else 0))

    @cached_property
    def found_nearby(self) -> Float64s:
        """(a,) the share of the readings due close to each AP that did come."""
        nearby = self.expected.with_values(self.expected.nearby(self.surveyed.peaks()))
        return (self.live.weight @ (self.live.rate * nearby)) / np.maximum(self.due_nearby, 1e-9)

    def likelihoods(self, live: Int64s, known: int) -> Float64s:
        """(len(live), known) the log-likelihood that a live AP is a surveyed one, against stray readings."""
        expected = self.expected
        each, per_db = expected.likelihood_terms()
        weight = self.live.weight[:, None]
        total = (self.live.rate[:, live] * weight).T @ expected.with_values(each)[:, :known]
        total += (self.live.strength[:, live] * weight).T @ expected.with_values(per_db)[:, :known]
        return total.toarray() - self.due[:known]

    @cached_property
    def steadiness(self) -> tuple[Float64s, Residuals]:
        """How well the earlier half of the scans predicts the later, and the reverse, where both passed.

        Per AP: the cosine between strengths heard and predicted, and the fit of the levels. An AP that
        travels, or was there for a while only, does badly.
        """
        scans, count = self.located.scans, len(self.heard)
        late = np.argsort(np.argsort(scans.time_ms, kind="stable")) >= len(scans) // 2
        product, heard, predicted = np.zeros((3, count))
        readings, levels_dbm = [np.zeros(0, np.int64)], [np.zeros(0, np.float32)]
        for half in (late, ~late):
            seen = Reception.of(self.located.take(np.flatnonzero(~half)))[0]
            forecast = seen.at(self.live.floor, self.live.xy)
            reached = seen.nearest(self.live.floor, self.live.xy)[0] <= NEAR_M
            chosen = np.flatnonzero(half[self._row] & reached[self._place])
            if len(chosen) == 0:
                continue
            place, ap, weight = self._place[chosen], scans.ap[chosen], self._weight[chosen]
            loudness = strength(scans.rssi_dbm[chosen])
            product += np.bincount(ap, weight * loudness * forecast.strength[place, ap], count)
            heard += np.bincount(ap, weight * loudness**2, count)
            per_scan = weight / np.diff(scans.indptr)[self._row[chosen]]
            squares = forecast.with_values(forecast.strength.data**2)
            predicted += np.bincount(place, per_scan, len(reached)) @ squares
            readings.append(chosen)
            levels_dbm.append(forecast.expected_dbm(place, ap))
        cosine = product / np.maximum(np.sqrt(heard * predicted), 1e-9)
        return cosine, self._fit(np.concatenate(readings), np.concatenate(levels_dbm))

    def _expected_dbm(self, scans: Scans, source: Int64s) -> tuple[Int64s, Float32s]:
        """The readings whose AP has a source, and that source's surveyed level at each."""
        chosen = np.flatnonzero(source[scans.ap] >= 0)
        return chosen, self.expected.expected_dbm(self._place[chosen], source[scans.ap[chosen]])

    def _fit(self, readings: Int64s, expected_dbm: Float32s) -> Residuals:
        scans = self.located.scans
        ap, rssi_dbm = scans.ap[readings], scans.rssi_dbm[readings]
        weight = self._weight[readings] * self.surveyed.reliability(np.maximum(rssi_dbm, expected_dbm))
        total, first, second = (
            np.bincount(ap, weight * (rssi_dbm - expected_dbm) ** k, len(scans.aps)).astype(np.float64)
            for k in range(3)
        )
        offset_db = first / np.maximum(total, 1e-9)
        return Residuals(
            total, offset_db, np.sqrt(np.maximum(second / np.maximum(total, 1e-9) - offset_db**2, 0))
        )

    def _without_gain(self, located: Survey, source: Int64s) -> Survey:
        """As the survey's device would have heard them: each visit less its median residual."""
        scans = located.scans
        chosen, expected_dbm = self._expected_dbm(scans, source)
        residual_db = scans.rssi_dbm[chosen] - expected_dbm
        visit = visits(scans)[self._row]
        count = np.bincount(visit[chosen], minlength=visit.max() + 1)
        ordered = np.append(residual_db[np.lexsort((residual_db, visit[chosen]))], np.float32(0))
        gain_db = np.where(count > 0, ordered[np.cumsum(count) - count + count // 2], np.float32(0))
        return replace(located, scans=replace(scans, rssi_dbm=scans.rssi_dbm - gain_db[visit]))
