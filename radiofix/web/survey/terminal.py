"""Surveying from the command line: one stand or one line at a time."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator

from radiofix.errors import RadiofixError
from radiofix.service.clock import now_ms
from radiofix.service.tasks import stop_signal
from radiofix.settings import Settings
from radiofix.site.site import Site
from radiofix.web.survey.coverage import MIN_SAMPLES, RADIUS_M, coverage
from radiofix.web.survey.journal import Journal
from radiofix.web.survey.listener import reading_scans
from radiofix.web.survey.recorder import Recorder, Spot

_LATE_SCANS_S = 1.0
_THIN_UNDER = 0.5  # of a zone
_MOST_NAMED = 8


async def record(
    settings: Settings,
    journal: Journal,
    device: str,
    start: Spot,
    end: Spot | None,
    seconds: float | None,
    say: Callable[[str], None],
) -> int:
    """Stands at `start`, or walks to `end`, for `seconds` or until Enter. Returns the scans saved."""
    recorder, before = Recorder(journal), journal.scans
    async with reading_scans(settings, recorder):
        interrupted = stop_signal()
        entered = _enter_key() if end and seconds is None else asyncio.Event()
        if end:
            take = recorder.walk(device, start, now_ms())
            when = f"to arrive in {seconds:g} s" if seconds else "and press Enter on arrival"
            say(f"Recording. Walk straight to {end.x:g}, {end.y:g} at a steady pace, {when}.")
        else:
            take = recorder.stand(device, start, seconds or 0, now_ms())
            say(f"Recording for {seconds:g} s. Stay at {start.x:g}, {start.y:g}, and turn around slowly.")
        until_ms = take.start_ms + seconds * 1000 if seconds else take.end_ms
        shown, shown_ms = 0, 0
        while now_ms() < until_ms and not (interrupted.is_set() or entered.is_set()):
            await asyncio.sleep(0.05)
            if take.scans != shown and now_ms() - shown_ms >= 1000:
                shown, shown_ms = take.scans, now_ms()
                say(f"  scans: {shown}, APs in the last: {recorder.heard[device].aps}")
        if end and interrupted.is_set():
            raise RadiofixError("The walk was cut short, so its scans have no places. Nothing was saved.")
        if end:
            recorder.arrive(end, now_ms())
        recorder.stop(now_ms())
        await asyncio.sleep(_LATE_SCANS_S)
    if journal.scans == before:
        others = ", ".join(map(ascii, sorted(recorder.heard.keys() - {device})[:_MOST_NAMED]))
        advice = f"Among the devices heard: {others}." if others else "`radiofix doctor` may say why."
        raise RadiofixError(f"No scan of {device} came on {settings.scans_topic} in that time. {advice}")
    return journal.scans - before


def _enter_key() -> asyncio.Event:
    pressed, loop, keyboard = asyncio.Event(), asyncio.get_running_loop(), sys.stdin.fileno()
    if not os.isatty(keyboard):
        raise RadiofixError("With no terminal to press Enter on, say how long the walk takes: --seconds.")

    def read_line() -> None:
        os.read(keyboard, 4096)  # or the shell would get it
        loop.remove_reader(keyboard)
        pressed.set()

    loop.add_reader(keyboard, read_line)
    return pressed


def describe_coverage(journal: Journal, site: Site) -> Iterator[str]:
    yield f"{journal.path}: {journal.scans} scans. Covered means {MIN_SAMPLES} samples within {RADIUS_M:g} m."
    for floor in dict.fromkeys([*site.floors, *(take.floor for take in journal.takes)]):
        if not any(take.floor == floor for take in journal.takes):
            yield f"Floor {floor}: not surveyed."
            continue
        covered = coverage(journal, site, floor)
        gap = f" The widest gap is at {covered.gap[0]:g}, {covered.gap[1]:g}." if covered.gap else ""
        yield f"Floor {floor}: {covered.good_share:.0%} covered.{gap}"
        if thin := sorted((share, name) for name, share in covered.zones.items() if share < _THIN_UNDER):
            more = f" and {len(thin) - _MOST_NAMED} more" if len(thin) > _MOST_NAMED else ""
            yield f"  Thin: {', '.join(f'{name} ({share:.0%})' for share, name in thin[:_MOST_NAMED])}{more}"
