"""Redis, and what the running workers say there about their model and its APs."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import get_args

from redis.asyncio import Redis
from redis.exceptions import ResponseError

from radiofix.doctor.findings import Finding, counted, some
from radiofix.models.model import Model
from radiofix.settings import Settings
from radiofix.store.ap_health import ailing_aps
from radiofix.store.connection import redis_address
from radiofix.store.keys import Keys
from radiofix.store.releases import ReleaseStore
from radiofix.upkeep.health.findings import Problem

_NAMED_APS = 10


async def server_findings(redis: Redis, settings: Settings) -> AsyncIterator[Finding]:
    devices = sum([await redis.hlen(key) for key in await redis.smembers(Keys(settings.redis_prefix).states)])
    address, prefix = redis_address(settings), settings.redis_prefix
    found = f"{address} tracks {counted(devices, 'device')} under the prefix {prefix}."
    advice = "If workers are running and scans flow, check that they have this Redis and this prefix."
    yield Finding("ok", "Redis", found) if devices else Finding("warning", "Redis", found, advice)
    memory = {}
    with suppress(ResponseError):  # not every user may run INFO
        memory = await redis.info("memory")
    if limit := memory.get("maxmemory"):
        if (used := memory["used_memory"] / limit) > 0.9:
            yield Finding("problem", "Redis", f"It has used {used:.0%} of its memory.", "Raise `maxmemory`.")
        if (policy := memory["maxmemory_policy"]) != "noeviction":
            found = f"When full, it evicts keys ({policy}), and fixes would vanish unannounced."
            yield Finding("warning", "Redis", found, "Set `maxmemory-policy noeviction`.")


async def worker_findings(redis: Redis, settings: Settings, model: Model | None) -> AsyncIterator[Finding]:
    workers = await ReleaseStore(redis, settings).workers()
    served = sorted({serving.model_id for serving in workers.values()})
    if refusals := [serving.refusal for serving in workers.values() if serving.refusal]:
        found = f"{counted(len(refusals), 'worker')} refused the published model: {refusals[0]}"
        yield Finding("problem", "model", found, "Publish a sound one, or run `radiofix models rollback`.")
    elif len(served) > 1 or (model and served and served != [model.id]):
        found = f"The workers serve {some(served)}" + (f"; this check is of {model.id}." if model else ".")
        yield Finding("warning", "model", found, "`radiofix models publish DIR` gives them all the same one.")

    ailing = await ailing_aps(redis, settings)
    for problem in get_args(Problem):
        sick = [each for each in ailing if each.problem == problem]
        lines = [f"{counted(len(sick), f'{problem} AP')}:"]
        lines += [f"{each.name} (floor {each.floor}): {each.detail}" for each in sick[:_NAMED_APS]]
        lines += [f"and {len(sick) - _NAMED_APS:,} more"] if len(sick) > _NAMED_APS else []
        if sick:
            when = (
                "If they are there to stay"
                if problem == "new"
                else "Check them. If they were moved or replaced"
            )
            remedy = f"{when}, run `radiofix adapt MODEL --last 1h --out NEW`, and publish NEW."
            yield Finding("warning", "AP health", "\n".join(lines), remedy)
    if workers and not ailing:
        yield Finding("ok", "AP health", "The workers report no silent, shifted or new AP.")
