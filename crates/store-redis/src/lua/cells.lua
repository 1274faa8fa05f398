-- Reading and writing one cell.

local ceil, floor, min, max, sub = math.ceil, math.floor, math.min, math.max, string.sub

-- Returns the cell that `bytes` hold, if any, or nil and why it cannot be read.
local function load(bytes, decode)
  if not bytes then return nil end
  local version = string.byte(bytes)
  if version ~= VERSION then return nil, version and NEWER or CORRUPT end
  local cell, fault = decode(bytes)
  if cell then return cell end
  return nil, fault or CORRUPT
end

local function save(key, bytes, expires)
  local seconds = (expires - clock) / 1000000 + 2
  call('SET', key, bytes, 'EX', string.format('%d', max(seconds, shortest_ttl)))
end

