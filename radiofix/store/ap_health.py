"""AP health in Redis: each worker's tally and scores of reference tags, and each group's findings."""

import msgspec
from redis.asyncio import Redis

from radiofix.settings import Settings
from radiofix.store.keys import Keys
from radiofix.store.live_table import LiveTable
from radiofix.upkeep.health.findings import Ailing

_LIFETIME_S = 60


def tallies(redis: Redis, settings: Settings) -> LiveTable:
    return LiveTable(redis, Keys(settings.redis_prefix).health(settings.group), _LIFETIME_S)


def tag_scores(redis: Redis, settings: Settings) -> LiveTable:
    return LiveTable(redis, Keys(settings.redis_prefix).tags(settings.group), _LIFETIME_S)


def findings(redis: Redis, settings: Settings) -> LiveTable:
    return LiveTable(redis, Keys(settings.redis_prefix).ailing, _LIFETIME_S)


async def ailing_aps(redis: Redis, settings: Settings) -> list[Ailing]:
    """The findings of every running group of workers that writes to this prefix."""
    entries = sorted((await findings(redis, settings).read()).items())
    return [each for _, entry in entries for each in msgspec.json.decode(entry.content, type=list[Ailing])]
