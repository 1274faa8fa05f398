-- The way in for operations on counters. script.rs puts counter.lua and check.lua inside `define_general`, since even
-- defining their functions costs as much as the commonest check.

local SLIDING, GCRA, FIXED, CALENDAR = 0, 1, 2, 3
local MAX_DEBT, MAX_LIMIT, MAX_PERIOD, MAX_TIME = 8640000000000000, 1e15, 316224000000000, 8e15
local COUNTER, HIT, HIT_BYTES, EXACT = '<BI8I4I4I8I8', '<I7I7', 14, 128
local CHECK, PEEK, REFUND, RESET = 0, 1, 2, 3
local ALLOWED, DENIED, NEVER_FITS = 0, 1, 2
local HEADER, DEMAND, DEMAND_BYTES, STATUS = '<BBddd', '<BBdddd', 34, '<BBdddddd'

-- The commonest check, at a third of the cost since it makes no table: every limit is GCRA under the interval that its
-- counter has, and allows. It answers with the new cells, and core works the waits out from those. For anything else it
-- writes nothing and returns nil.
local debts, cells = { 0 }, { '' }
local function pace(request, first)
  local count, action, from, till, _, place = unpack(HEADER, request)
  if action ~= CHECK or count == 0 or clock < from or clock >= till then return nil end
  for index = 1, count do
    local kind, _, burst, interval, _, cost = unpack(DEMAND, request, place + (index - 1) * DEMAND_BYTES)
    if kind ~= GCRA or cost == 0 or cost > burst then return nil end
    local bytes, debt, generation = get(KEYS[first + index]), 0, clock % 2 ^ 32
    if bytes then
      if #bytes ~= 33 then return nil end
      local version, at, stored_generation, stored_kind, a, b = unpack(COUNTER, bytes)
      if version ~= VERSION or stored_kind ~= GCRA or b ~= interval or at > clock or a > MAX_DEBT then return nil end
      debt = a - (clock - at) * 1000
      if debt > 0 or at == clock then generation = stored_generation else debt = 0 end
    end
    if debt > (burst - cost) * interval then return nil end
    debt = debt + cost * interval
    debts[index], cells[index] = debt, pack(COUNTER, VERSION, clock, generation, GCRA, debt, interval)
  end
  local reply = string.char(PACED)
  for index = 1, count do
    save(KEYS[first + index], cells[index], clock + debts[index] / 1000)
    reply = reply .. cells[index]
  end
  return reply
end

local define_general, general
local function apply(request, first)
  local reply = pace(request, first)
  if reply then return reply end
  general = general or define_general()
  return general(request, first)
end

