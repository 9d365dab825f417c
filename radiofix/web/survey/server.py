"""The survey page's server."""

import secrets
from collections import Counter
from collections.abc import Callable
from heapq import nsmallest
from typing import Annotated, NamedTuple

import msgspec
from aiohttp import web

from radiofix.errors import RadiofixError
from radiofix.service.access import Access, is_loopback, refusal
from radiofix.service.clock import now_ms
from radiofix.service.tasks import stop_signal
from radiofix.settings import Settings
from radiofix.signals.ids import MAX_ID_BYTES, device_id
from radiofix.site.schema import Metres
from radiofix.site.site import Site
from radiofix.store.lookup import Names, searchable
from radiofix.web.pages import PUBLIC, json_answer, map_application
from radiofix.web.survey.coverage import coverage
from radiofix.web.survey.journal import Journal
from radiofix.web.survey.listener import reading_scans
from radiofix.web.survey.recorder import LONGEST_TAKE_S, Recorder, spot_on

_MAX_DEVICES = 30  # offered to choose from

Label = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_BYTES)]


class PageAddress(NamedTuple):
    host: str
    port: int
    write_token: str


class _Click(msgspec.Struct, forbid_unknown_fields=True):
    device: Label
    floor: Label
    x: Metres
    y: Metres
    seconds: Annotated[float, msgspec.Meta(gt=0, le=LONGEST_TAKE_S)] = 20


class _SurveyPage:
    def __init__(self, recorder: Recorder, site: Site) -> None:
        self._recorder = recorder
        self._journal = recorder.journal
        self._site = site
        self._names = Names(site.names)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/survey/state", self.state),
            web.get("/survey/floor", self.floor),
            web.post("/survey/{action:stand|walk}", self.click),
            web.post("/survey/stop", self.stop),
            web.post("/survey/undo", self.undo),
        ]

    async def state(self, request: web.Request) -> web.Response:
        now, names, heard = now_ms(), self._site.names, self._recorder.heard
        needle = searchable(request.query.get("search", ""))
        offered = nsmallest(
            _MAX_DEVICES,
            (device for device in heard if needle in self._names.words(device)),
            key=lambda device: (device != request.query.get("device"), device not in names, device),
        )
        scans: Counter[str] = Counter()
        for saved in self._journal.takes:
            scans[saved.floor] += saved.scans
        take = self._recorder.recording(now)
        return json_answer(
            {
                "file": self._journal.path.name,
                "revision": self._journal.revision,
                "takes": len(self._journal.takes),
                "scans": dict(scans),
                "heard": len(heard),
                "devices": [
                    {"device": id_, "name": names.get(id_), "aps": each.aps, "age_ms": now - each.at_ms}
                    for id_, each in zip(offered, map(heard.__getitem__, offered), strict=True)
                ],
                "recording": take
                and {
                    "device": take.device,
                    "walking": take.end is None,
                    "scans": take.scans,
                    "left_ms": take.end_ms - now,
                    **take.start._asdict(),
                },
            }
        )

    async def floor(self, request: web.Request) -> web.Response:
        floor = request.query.get("floor", "")
        covered = coverage(self._journal, self._site, floor)
        takes = [
            list(dict.fromkeys(take.samples.values())) for take in self._journal.takes if take.floor == floor
        ]
        return json_answer(
            {
                "takes": takes,
                "cell_m": covered.cell_m,
                "cells": covered.xy.tolist(),
                "levels": covered.level.tolist(),
                "good_share": covered.good_share,
                "gap": covered.gap,
                "zones": covered.zones,
            }
        )

    async def click(self, request: web.Request) -> web.Response:
        try:
            click = msgspec.json.decode(await request.read(), type=_Click)
            spot = spot_on(self._site, click.floor, click.x, click.y)
        except (msgspec.MsgspecError, UnicodeDecodeError, RadiofixError) as error:
            raise refusal(web.HTTPBadRequest, str(error)) from None
        if request.match_info["action"] == "walk":
            self._recorder.walk(device_id(click.device), spot, now_ms())
        else:
            self._recorder.stand(device_id(click.device), spot, click.seconds, now_ms())
        return json_answer({})

    async def stop(self, _: web.Request) -> web.Response:
        self._recorder.stop(now_ms())
        return json_answer({})

    async def undo(self, _: web.Request) -> web.Response:
        return json_answer({"scans": self._recorder.undo(now_ms())})


async def serve_survey(
    settings: Settings, site: Site, journal: Journal, say: Callable[[str], None], address: PageAddress
) -> None:
    """Serves the survey page until Ctrl-C."""
    host, port, token = address
    made_up = "" if token or is_loopback(host) else secrets.token_hex(16)
    access = Access(write_token=token or made_up, public=PUBLIC)
    recorder = Recorder(journal)
    app = map_application(site, access, "survey.html")
    app.add_routes(_SurveyPage(recorder, site).routes())
    async with reading_scans(settings, recorder), access.listening(app, host, port) as url:
        stop = stop_signal()
        say(f"Survey page: {url}/{made_up and f'#token={made_up}'}")
        say(f"Scans are saved to {journal.path} as they come. Ctrl-C ends the survey.")
        await stop.wait()
