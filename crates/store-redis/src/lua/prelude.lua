-- A port of catraca-core, which the differential tests hold to it field for field. Numbers are doubles, and core keeps
-- every one below 2^53. A script that fails keeps its writes, so each operation reads and decides before it writes.
--
-- ARGV[1] holds the settings, and each later argument one operation, as request.rs packs them.

local spread, pack, unpack, call = unpack, struct.pack, struct.unpack, redis.call
local ceil, floor, min, max, sub = math.ceil, math.floor, math.min, math.max, string.sub

local DECIDED, OUTSIDE, ADJUSTED, CLAIM, SETTLED, STATE, CORRUPT, NEWER, EVICTING, FAILED = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9
local PACED, LARGE, PUT_OFF = 10, 11, 12
local VERSION = 1

local clock, largest_cell, may_evict = unpack('<ddB', ARGV[1])
-- Expiry is a field of each cell. A TTL only frees the space, and under an injected clock it must not come first.
local shortest_ttl = 86400
if clock < 0 then
  local time = call('TIME')
  clock, shortest_ttl = time[1] * 1000000 + time[2], 1
end

-- The text of each TTL, in a batch that is large enough to repeat some.
local ttls = #KEYS > 2 and {}
local function save(key, bytes, expires)
  local seconds = (expires - clock) / 1000000 + 2
  seconds = seconds - seconds % 1
  local ttl = ttls and ttls[seconds]
  if not ttl then
    ttl = string.format('%d', max(seconds, shortest_ttl))
    if ttls then ttls[seconds] = ttl end
  end
  call('SET', key, bytes, 'EX', ttl)
end

