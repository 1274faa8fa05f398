-- A port of catraca-core, which the differential tests hold to it field for field. Numbers are doubles, and core keeps
-- every one below 2^53. A script that fails keeps its writes, so each operation reads and decides before it writes.
--
-- ARGV[1] holds the settings, and each later argument one operation, as wire.rs packs them.

local pack, unpack, call = struct.pack, struct.unpack, redis.call
local ceil, floor, min, max, sub = math.ceil, math.floor, math.min, math.max, string.sub

local DECIDED, OUTSIDE, ADJUSTED, CLAIM, SETTLED, STATE, CORRUPT, NEWER, EVICTING, FAILED = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9
local VERSION = 1

local clock, may_evict = unpack('<dB', ARGV[1])
-- Expiry is a field of each cell. A TTL only frees the space, and under an injected clock it must not come first.
local shortest_ttl = 86400000
if clock < 0 then
  local time = call('TIME')
  clock, shortest_ttl = time[1] * 1000000 + time[2], 0
end

-- Returns the key's cell, or nil and why it cannot be read.
local function load(key, decode)
  local bytes = call('GET', key)
  if not bytes then return nil end
  local version = string.byte(bytes)
  if version ~= VERSION then return nil, version and NEWER or CORRUPT end
  local cell, fault = decode(bytes)
  if cell then return cell end
  return nil, fault or CORRUPT
end

local function save(key, bytes, expires)
  call('SET', key, bytes, 'PX', string.format('%d', max(ceil((expires - clock) / 1000) + 1000, shortest_ttl)))
end

