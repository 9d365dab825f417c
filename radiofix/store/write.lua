-- Stores one batch: fixes, the feed, snapshots and each partition's progress. All of it, or none.
-- With `plan.fixes_only`, the caller stores the last two afterwards, in a transaction.
--
-- KEYS: the seven below, then each partition's state, then each fix's position.
-- ARGV: the plan as JSON; each fix; then for each partition the devices and snapshots
--       to keep, in pairs, and the devices to delete.

local call, KEYS, ARGV = redis.call, KEYS, ARGV -- locals are faster
local progress, states, forgotten, feed, feed_seq, last_seen, fence = unpack(KEYS, 1, 7)
local plan = cjson.decode(ARGV[1])
local AT_ONCE = 4000 -- unpack gives at most 8,000 values

local function call_on(command, key, first, count)
    for from = first, first + count - 1, AT_ONCE do
        call(command, key, unpack(ARGV, from, math.min(from + AT_ONCE, first + count) - 1))
    end
end

local function is_newer(stored_fix, time_ms)
    if not stored_fix then
        return false
    end
    local at = string.find(stored_fix, ',"time":', 1, true) -- many times faster than a pattern's search
    return at and tonumber(string.match(stored_fix, '^%d+', at + 8)) > time_ms
end

-- A version counts a partition's writes. A higher one here means that another worker has written since
-- this one last looked. A lower one means that Redis has lost data, which the worker still has.
local behind = {}
for _, part in ipairs(plan.partitions) do
    local stored = call('HGET', progress, part.number) or '[0]'
    if part.changed and part.progress == stored then
        return { 'repeated' }
    end
    local version = tonumber(string.match(stored, '%d+'))
    if version > part.version then
        return { 'stale' }
    end
    part.behind = version < part.version
    behind[#behind + 1] = part.behind and part.number or nil
end
if call('ZCOUNT', forgotten, '(' .. plan.forgotten_ms, '+inf') > 0 then
    return { 'forgotten' }
end

-- Scripts are not rolled back, but a full Redis refuses only a script's first write, and only if that
-- could take memory. So such a write comes first, and progress comes last.
call('INCRBY', feed_seq, 0)

local positions, times_ms, ttls_ms = 7 + #plan.partitions, plan.times_ms, plan.fix_ttls_ms
local written, overtaken = {}, 0 -- the former by lifetime
local follows = {} -- whether a fix replaced its device's last, and so is also newer than its last-seen fix
for from = 1, #times_ms, AT_ONCE do
    local to = math.min(from + AT_ONCE - 1, #times_ms)
    local stored = call('MGET', unpack(KEYS, positions + from, positions + to))
    for fix = from, to do
        local before = stored[fix - from + 1]
        if is_newer(before, times_ms[fix]) then
            overtaken, follows[fix] = overtaken + 1, false
        else
            local ttl_ms = ttls_ms[fix] or plan.fix_ttl_ms
            local same_ttl = written[ttl_ms] or {}
            call('SET', KEYS[positions + fix], ARGV[1 + fix], 'PX', ttl_ms)
            written[ttl_ms], same_ttl[#same_ttl + 1], follows[fix] = same_ttl, ARGV[1 + fix], before
        end
    end
end
local seen = {}
for index, fix in ipairs(plan.registered) do
    local device = string.sub(KEYS[positions + fix], plan.prefix_bytes + 1)
    if
        follows[fix]
        or not is_newer(call('HGET', last_seen, device), plan.slow_arrivals_ms[tostring(fix)] or times_ms[fix])
    then
        seen[#seen + 1], seen[#seen + 2] = device, ARGV[1 + fix]
    end
    if #seen == AT_ONCE or (index == #plan.registered and #seen > 0) then
        call('HSET', last_seen, unpack(seen))
        seen = {}
    end
end
for ttl_ms, fixes in pairs(written) do
    local oldest_ms = string.format('%d', call('TIME')[1] * 1000 - plan.feed_span_ms)
    local seq, lines = call('INCR', feed_seq), table.concat(fixes, '\n')
    call('XADD', feed, 'MINID', oldest_ms, '*', 'seq', seq, 'fixes', lines, 'ttl_ms', ttl_ms)
    call('PEXPIRE', feed, plan.feed_ttl_ms)
end

if #plan.partitions > 0 then
    call('SADD', states, unpack(KEYS, 8, positions))
    call('PEXPIRE', states, plan.state_ttl_ms)
end
if plan.fixes_only then
    return { 'stored', overtaken, unpack(behind) }
end

local argument, reached = 2 + #times_ms, {}
for index, part in ipairs(plan.partitions) do
    local state = KEYS[7 + index]
    if part.behind then
        call('DEL', state)
    end
    call_on('HSET', state, argument, 2 * part.kept)
    call_on('HDEL', state, argument + 2 * part.kept, part.deleted)
    argument = argument + 2 * part.kept + part.deleted
    if call('PEXPIRE', state, plan.state_ttl_ms) == 0 and part.changed then
        call('SET', fence, '', 'PX', plan.state_ttl_ms)
    end
    if part.changed or part.behind then
        reached[#reached + 1], reached[#reached + 2] = part.number, part.progress
    end
end
if #reached > 0 then
    call('HSET', progress, unpack(reached))
end
call('PEXPIRE', progress, plan.state_ttl_ms)
return { 'stored', overtaken, unpack(behind) }
