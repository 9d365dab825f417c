"""The whole system on a simulated building: embedded servers, the real worker, and the live map."""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from redis.asyncio import Redis

from radiofix.embedded.children import ChildProcess
from radiofix.embedded.servers import FETCH_WAIT_MS, embedded_servers
from radiofix.engine.fixes import Fix
from radiofix.errors import RadiofixError
from radiofix.kafka.sender import open_sender
from radiofix.models.estimator import Training
from radiofix.models.folder import save_model
from radiofix.models.kinds import DEFAULT_KIND
from radiofix.models.model import fit_model
from radiofix.service.clock import now_ms
from radiofix.service.tasks import supervised
from radiofix.settings import Settings
from radiofix.simulator import Crowd, grid_survey, office, write_site
from radiofix.simulator.export import NAMES
from radiofix.site.site import read_site
from radiofix.store.connection import open_redis_async
from radiofix.store.keys import Keys
from radiofix.web.serve import serving

_REFRESH_S = 0.25
_TIMEOUT_S = 180


@dataclass(frozen=True)
class CheckedFix:
    """A fix, and where its device really was at the fix's time."""

    fix: Fix
    x: float
    y: float
    floor: str

    @property
    def error_m(self) -> float:
        return float(np.hypot(self.fix.x - self.x, self.fix.y - self.y))


@dataclass(frozen=True)
class Demo:
    settings: Settings
    crowd: Crowd
    site_file: Path
    worker: ChildProcess

    @asynccontextmanager
    async def running(self, port: int) -> AsyncIterator[str]:
        """Sends the crowd's scans and serves the map, whose URL it yields."""
        async with (
            serving(self.settings, read_site(self.site_file), port=port) as url,
            open_sender(self.settings, []) as sender,
            supervised(sender.crowds([self.crowd], [], None)),
        ):
            yield url

    async def watch(self, show: Callable[[list[CheckedFix]], None], seconds: float | None) -> None:
        """Shows the fixes in Redis and gives the map the truth, until `seconds` after the first fix."""
        keys, first_fix, started = Keys(self.settings.redis_prefix), None, time.monotonic()
        async with open_redis_async(self.settings) as redis:
            while first_fix is None or seconds is None or time.monotonic() - first_fix < seconds:
                if self.worker.has_ended() or (first_fix is None and time.monotonic() - started > _TIMEOUT_S):
                    raise RadiofixError(
                        f"The worker gives no fixes. It said:\n{self.worker.output()[-4000:]}"
                    )
                await redis.set(keys.truth, self._truth(), px=5000)
                if checked := await self._check_fixes(redis, keys):
                    first_fix = first_fix or time.monotonic()
                    show(checked)
                await asyncio.sleep(_REFRESH_S)

    def _truth(self) -> bytes:
        devices, floors = self.crowd.devices, self.crowd.world.floors
        xy, floor = self.crowd.truth(np.arange(len(devices)), now_ms())
        places = zip(devices, xy.round(2).tolist(), floor, strict=True)
        return msgspec.json.encode(
            [{"device": d, "x": x, "y": y, "floor": floors[f]} for d, (x, y), f in places]
        )

    async def _check_fixes(self, redis: Redis, keys: Keys) -> list[CheckedFix]:
        stored = await redis.mget(map(keys.position, self.crowd.devices))
        fixes = [msgspec.json.decode(message, type=Fix) for message in stored if message]
        numbers = np.flatnonzero([message is not None for message in stored])
        xy, floor = self.crowd.truth(numbers, np.array([fix.time for fix in fixes], np.int64))
        places = zip(fixes, xy.tolist(), floor, strict=True)
        return [CheckedFix(fix, x, y, self.crowd.world.floors[number]) for fix, (x, y), number in places]


@contextmanager
def open_demo(devices: int, seed: int, say: Callable[[str], None]) -> Iterator[Demo]:
    """Starts the servers, trains a model and starts its worker. Leaving ends them and removes their files."""
    with ExitStack() as running:
        scratch = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="radiofix-demo-")))
        precompile = [sys.executable, "-m", "radiofix.embedded.precompile"]
        running.callback(ChildProcess(precompile, scratch, "compile.log").end)
        settings, world = running.enter_context(embedded_servers(scratch)), office(seed=seed)
        survey = grid_survey(world)
        say(
            f"Simulated a survey: {len(survey):,} scans of {len(world.aps)} APs on {len(world.floors)} floors"
        )
        model = fit_model(survey, DEFAULT_KIND, {}, Training(seed))
        save_model(model, scratch / "model")
        say(f"Trained model {model.id}; starting its worker")

        phone_names = {device: name for device, name in NAMES.items() if device.startswith("phone")}
        site_file = write_site(scratch, [world], phone_names)
        command = [sys.executable, "-m", "radiofix", "worker", "model", "--site", str(site_file)]
        command += ["--fetch-wait-ms", str(FETCH_WAIT_MS)]
        # The user's own settings must not lead the demo's worker to real servers.
        env = {key: value for key, value in os.environ.items() if not key.startswith("RADIOFIX_")}
        worker = ChildProcess(command, scratch, "worker.log", env | settings.environment())
        running.callback(worker.end)
        yield Demo(settings, Crowd(world, devices, walking=0.7), site_file, worker)
