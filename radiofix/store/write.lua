-- Stores one batch: fixes, the feed, snapshots and each partition's progress. All of it, or none.
-- With `plan.fixes_only`, the caller stores the last two afterwards, in a transaction.
--
-- KEYS: the seven below, then each partition's state, then each fix's position.
-- ARGV: the plan as JSON; each fix, in runs of one lifetime; each run again, as lines; then for each
--       partition the devices and snapshots to keep, in pairs, and the devices to delete.

local call, KEYS, ARGV = redis.call, KEYS, ARGV -- locals are faster
local progress, states, forgotten, feed, feed_seq, last_seen, fence = unpack(KEYS, 1, 7)
local plan = cjson.decode(ARGV[1])
local AT_ONCE = 4000 -- unpack gives at most 8,000 values

local function call_on(command, key, first, count)
    for from = first, first + count - 1, AT_ONCE do
        call(command, key, unpack(ARGV, from, math.min(from + AT_ONCE, first + count) - 1))
    end
end

local function time_of(fix)
    local at = fix and string.find(fix, ',"time":', 1, true) -- many times faster than a pattern's search
    return at and tonumber(string.match(fix, '^%d+', at + 8)) or 0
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

local positions, now_s, now_us = 7 + #plan.partitions, unpack(call('TIME'))
local now_ms, count, overtaken = now_s * 1000 + math.floor(now_us / 1000), 0, 0
local replaced = {} -- whether a fix took the place of an older one
for number, run in ipairs(plan.runs) do
    local expiry_ms, left_out, in_order = string.format('%d', now_ms + run.ttl_ms), {}, plan.times_sort_as_text
    for fix = count + 1, count + run.fixes do
        -- Putting back the rare newer fix costs less than looking first, and no reader can come between.
        local key, new = KEYS[positions + fix], ARGV[1 + fix]
        local old = call('SET', key, new, 'PXAT', expiry_ms, 'GET')
        -- A device's fixes are alike up to their times, so most need no parsing.
        if not old or (in_order and old < new) or time_of(old) <= time_of(new) then
            replaced[fix] = old and true
        else
            local until_ms = math.max(now_ms + run.ttl_ms, math.min(time_of(old), now_ms) + plan.fix_ttl_ms)
            call('SET', key, old, 'PXAT', string.format('%d', until_ms))
            replaced[fix], left_out[fix], overtaken = false, true, overtaken + 1
        end
    end
    local lines = ARGV[1 + #KEYS - positions + number]
    if next(left_out) then
        local kept = {}
        for fix = count + 1, count + run.fixes do
            kept[#kept + 1] = not left_out[fix] and ARGV[1 + fix] or nil
        end
        lines = table.concat(kept, '\n')
    end
    if lines ~= '' then
        local oldest_ms, seq = string.format('%d', now_s * 1000 - plan.feed_span_ms), call('INCR', feed_seq)
        call('XADD', feed, 'MINID', oldest_ms, '*', 'seq', seq, 'fixes', lines, 'ttl_ms', run.ttl_ms)
        call('PEXPIRE', feed, plan.feed_ttl_ms)
    end
    count = count + run.fixes
end

local seen, size = {}, 0
for index, fix in ipairs(plan.registered) do
    local device, new = string.sub(KEYS[positions + fix], plan.prefix_bytes + 1), ARGV[1 + fix]
    -- A fix that replaced its device's last is also newer than its last-seen fix.
    if
        replaced[fix]
        or time_of(call('HGET', last_seen, device)) <= (plan.slow_arrivals_ms[tostring(fix)] or time_of(new))
    then
        seen[size + 1], seen[size + 2], size = device, new, size + 2
    end
    if size == AT_ONCE or (index == #plan.registered and size > 0) then
        call('HSET', last_seen, unpack(seen, 1, size))
        size = 0
    end
end

if #plan.partitions > 0 then
    call('SADD', states, unpack(KEYS, 8, positions))
    call('PEXPIRE', states, plan.state_ttl_ms)
end
if plan.fixes_only then
    return { 'stored', overtaken, unpack(behind) }
end

local argument, reached = 2 + count + #plan.runs, {}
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
