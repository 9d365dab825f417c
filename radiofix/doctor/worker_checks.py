"""What the running workers say in Redis: of their model, site file, scans, reference tags and APs."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator
from typing import get_args

from redis.asyncio import Redis

from radiofix.doctor.findings import Finding
from radiofix.doctor.traffic import ODOMETER_REMEDY, PRODUCER_CLOCK_REMEDY
from radiofix.errors import counted, listed
from radiofix.models.model import Model
from radiofix.settings import Settings
from radiofix.store.ap_health import ailing_aps
from radiofix.store.roster import Roster, Serving
from radiofix.upkeep.health.findings import Ailing, Problem

_NAMED_APS = 10
_ADAPT = "run `radiofix adapt MODEL --last 1h --out NEW`, and publish NEW."
_AP_REMEDIES = {
    "new": f"If they are there to stay, {_ADAPT}",
    "swapped": "Swap their ids back, or tell `radiofix adapt` with --renamed.",
}
_USUAL_SHARES = {"odometer_set_aside": 0.01}  # a sound one is doubted now and then
# By notice: the subject, what is wrong with those scans, and the remedy.
_NOTICES = {
    "producer_clock": ("clocks", "came from a producer whose clock is over 30 s off", PRODUCER_CLOCK_REMEDY),
    "odometer_unreadable": ("odometers", "had an odometer that is not a pair of numbers", ODOMETER_REMEDY),
    "odometer_set_aside": ("odometers", "had an odometer that was set aside as faulty", ODOMETER_REMEDY),
}


async def worker_findings(redis: Redis, settings: Settings, model: Model | None) -> AsyncIterator[Finding]:
    roster = Roster(redis, settings)
    workers, ailing = list((await roster.workers()).values()), await ailing_aps(redis, settings)
    for finding in (
        *_setup_findings(workers, settings, model),
        *_scan_findings(workers),
        *_ap_findings(ailing),
    ):
        yield finding
    if workers and not ailing:
        yield Finding("ok", "AP health", "The workers report no ailing AP.")
    if len(await roster.registers() - {b""}) > 1:
        found = "Workers under this prefix have different registers, so no last-seen fix is cleared away."
        yield Finding("warning", "site", found, "Give them all the same site file.")


def _setup_findings(workers: list[Serving], settings: Settings, model: Model | None) -> Iterator[Finding]:
    served = sorted({serving.model_id for serving in workers})
    if refusals := [serving.refusal for serving in workers if serving.refusal]:
        found = f"{counted(len(refusals), 'worker')} refused the published model: {refusals[0]}"
        yield Finding("problem", "model", found, "Publish a sound one, or run `radiofix models rollback`.")
    elif len(served) > 1 or (model and served and served != [model.id]):
        found = f"The workers serve {listed(served)}" + (f"; this check is of {model.id}." if model else ".")
        yield Finding("warning", "model", found, "`radiofix models publish DIR` gives them all the same one.")
    if mistakes := [serving.site_mistake for serving in workers if serving.site_mistake]:
        found = f"{counted(len(mistakes), 'worker')} kept the last good site. The edit: {mistakes[0]}"
        yield Finding("problem", "site", found, "Correct it. Until then, a worker cannot start.")
    if any(serving.moves_refused for serving in workers):
        found = f"Kafka does not let the workers create or write {settings.moves}, so history gets nothing."
        yield Finding("warning", "history", found, "Grant that and restart them, or pass --record none.")


def _scan_findings(workers: list[Serving]) -> Iterator[Finding]:
    counts = sum((Counter(serving.counts) for serving in workers), Counter[str]())
    for notice, (subject, wrong, remedy) in _NOTICES.items():
        if counts[notice] > _USUAL_SHARES.get(notice, 0) * counts["scans"]:
            found = f"In the last minute, {counts[notice]:,} of {counted(counts['scans'], 'scan')} {wrong}."
            yield Finding("warning", subject, found, remedy)
    if tagged := next((serving for serving in workers if serving.tags), None):
        found = "\n".join([tagged.tags, *tagged.tag_problems])
        remedy = (
            "Check that the tags are where the site file says, and AP health. Then adapt, or survey again."
        )
        if tagged.tags_degraded or tagged.tag_problems:
            yield Finding("problem" if tagged.tags_degraded else "warning", "reference", found, remedy)
        else:
            yield Finding("ok", "reference", found)


def _ap_findings(ailing: list[Ailing]) -> Iterator[Finding]:
    for problem in get_args(Problem):
        if sick := [each for each in ailing if each.problem == problem]:
            lines = [f"{counted(len(sick), f'{problem} AP')}:"]
            lines += [f"{each.name} (floor {each.floor}): {each.detail}" for each in sick[:_NAMED_APS]]
            lines += [f"and {len(sick) - _NAMED_APS:,} more"] if len(sick) > _NAMED_APS else []
            remedy = _AP_REMEDIES.get(problem, f"Check them. If they were moved or replaced, {_ADAPT}")
            yield Finding("warning", "AP health", "\n".join(lines), remedy)
