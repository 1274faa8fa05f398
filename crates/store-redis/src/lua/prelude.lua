-- A port of catraca-core, which the differential tests hold to it field for field. Numbers are doubles, and core keeps
-- every one below 2^53. A script that fails keeps its writes, so each operation reads and decides before it writes.
--
-- KEYS     The keys of each operation in turn.
-- ARGV[1]  The injected time or -1, the largest cell to load, and whether records may be evicted. See script.rs.
-- ARGV[2…] One operation each, as request.rs packs it. Its first byte is the number of its keys.
-- Returns  One string for each operation, as reply.rs reads it.

local spread, pack, unpack, call = unpack, struct.pack, struct.unpack, redis.call

local DECIDED, OUTSIDE, ADJUSTED, CLAIM, SETTLED, STATE, CORRUPT, NEWER, EVICTING, FAILED = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9
local PACED, LARGE, PUT_OFF = '\10', 11, 12
local VERSION = 1

local clock, largest_cell, may_evict = unpack('<ddB', ARGV[1])
-- Expiry is a field of each cell. A TTL only frees the space, and under an injected clock it must not come first.
local shortest_ttl = 86400
if clock < 0 then
  local time = call('TIME')
  clock = time[1] * 1000000 + time[2]
  shortest_ttl = 1
end

local replies = { false }

