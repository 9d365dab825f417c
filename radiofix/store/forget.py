"""Forgetting a device."""

import redis.asyncio

from radiofix.store.keys import FEED_SPAN_MS, FEED_TTL_MS, Keys

FORGOTTEN_FOR_MS = 7 * 24 * 3_600_000  # as long as Kafka keeps scans by default

# The deletions come first: a script that has begun to write may go on even when Redis is full.
_FORGET = """
local position, last_seen, states, forgotten, feed, feed_seq = unpack(KEYS)
local device, keep_ms, feed_span_ms, feed_ttl_ms = unpack(ARGV)
local found = redis.call('DEL', position) + redis.call('HDEL', last_seen, device)
for _, state in ipairs(redis.call('SMEMBERS', states)) do
    found = found + redis.call('HDEL', state, device)
end
local now = redis.call('TIME')
local newest = redis.call('ZRANGE', forgotten, -1, -1, 'WITHSCORES')[2] or 0
local at_ms = math.max(now[1] * 1000 + math.floor(now[2] / 1000), newest + 1)
redis.call('ZADD', forgotten, at_ms, device)
redis.call('ZREMRANGEBYSCORE', forgotten, '-inf', at_ms - keep_ms)
redis.call('PEXPIRE', forgotten, keep_ms)
local oldest_ms = string.format('%d', now[1] * 1000 - feed_span_ms)
redis.call('XADD', feed, 'MINID', oldest_ms, '*', 'seq', redis.call('INCR', feed_seq), 'forgotten', device)
redis.call('PEXPIRE', feed, feed_ttl_ms)
return found
"""


async def forget(client: redis.asyncio.Redis, keys: Keys, device: str) -> bool:
    """Deletes the fix and the state of a device, given by its canonical id, and says whether it had any.

    Workers store nothing more until they have dropped its track, and they pass over its scans that
    reached Kafka before now. A later scan starts a new track.
    """
    touched = [keys.position(device), keys.last_seen, keys.states, keys.forgotten, keys.feed, keys.feed_seq]
    return bool(
        await client.register_script(_FORGET)(touched, [device, FORGOTTEN_FOR_MS, FEED_SPAN_MS, FEED_TTL_MS])
    )
