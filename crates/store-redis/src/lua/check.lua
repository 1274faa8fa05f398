-- The operations on counters: check.rs, and their part of bound_op.rs.

local CHECK, PEEK, REFUND, RESET = 0, 1, 2, 3
local ALLOWED, DENIED, NEVER_FITS = 0, 1, 2
local HEADER, DEMAND, DEMAND_BYTES, STATUS = '<BBBddd', '<BBdddd', 34, '<BBdddddd'

local function shifted(time, by, most)
  return time > 0 and min(time + by, most) or 0
end

local function decide(demands, spend, time)
  local allowed = spend
  for _, d in ipairs(demands) do
    local c = d.counter
    if c and expiry(c) <= time then c = nil end
    if d.kind == FIXED then d.x, d.y = time - time % d.x, time - time % d.x + d.x end
    if d.kind == CALENDAR then d.kind = FIXED end
    d.expires = c and expiry(c)
    if not c or c.kind ~= d.kind then c = converted(c, d) end
    d.counter, d.now = c, max(time, c.at)
    d.used, d.mark = usage(c, d, d.now)
    d.fits = d.cost <= max(d.limit - d.used, 0)
    allowed = allowed and (d.fits or d.shadow)
  end

  local reply = pack('<Bd', DECIDED, time)
  for _, d in ipairs(demands) do
    local c, used, mark, most = d.counter, d.used, d.mark, (d.expires or time) - time
    d.changed = allowed and d.fits and d.cost > 0
    if d.changed then
      used, mark = charge(c, d, d.now, used, mark)
      most = math.huge
    end
    local remaining, retry, next_unit, full = level(c, d, d.now, used, mark)
    local behind, verdict = d.now - time, d.fits and ALLOWED or d.cost <= d.limit and DENIED or NEVER_FITS
    reply = reply .. pack(STATUS, verdict, d.changed and 1 or 0, remaining, shifted(retry, behind, most),
      shifted(next_unit, behind, most), shifted(full, behind, most), c.at, c.generation % 2 ^ 32)
  end
  return reply
end

-- The commonest check, at a third of the cost since it makes no table: every limit is GCRA under the interval that its
-- counter has, and allows. For anything else it writes nothing and returns nil.
local debts, cells = {}, {}
local function pace(request, first, count, place)
  local reply = pack('<Bd', DECIDED, clock)
  for index = 1, count do
    local kind, _, burst, interval, _, cost = unpack(DEMAND, request, place + (index - 1) * DEMAND_BYTES)
    if kind ~= GCRA or cost == 0 or cost > burst then return nil end
    local bytes, debt, generation = call('GET', KEYS[first + index]), 0, clock % 2 ^ 32
    if bytes then
      if #bytes ~= 33 then return nil end
      local version, at, stored_generation, stored_kind, a, b = unpack(COUNTER, bytes)
      if version ~= VERSION or stored_kind ~= GCRA or b ~= interval or at > clock or a > MAX_DEBT then return nil end
      debt = a - (clock - at) * 1000
      if debt > 0 or at == clock then generation = stored_generation else debt = 0 end
    end
    local spare = (burst - cost) * interval - debt
    if spare < 0 then return nil end
    debt = debt + cost * interval
    debts[index], cells[index] = debt, pack(COUNTER, VERSION, clock, generation, GCRA, debt, interval)
    local short, part = cost * interval - spare, spare % interval
    reply = reply .. pack(STATUS, ALLOWED, 1, (spare - part) / interval, short > 0 and ceil(short / 1000) or 0,
      ceil((interval - part) / 1000), ceil(debt / 1000), clock, generation)
  end
  for index = 1, count do save(KEYS[first + index], cells[index], clock + debts[index] / 1000) end
  return reply
end

local function apply(request, first)
  local keys, action, count, from, till, as_of, place = unpack(HEADER, request)
  local paced = action == CHECK and clock >= from and clock < till and pace(request, first, count, place)
  if paced then return paced end
  local demands, time = {}, max(clock, as_of)
  for index = 1, count do
    local kind, shadow, limit, x, y, cost = unpack(DEMAND, request, place + (index - 1) * DEMAND_BYTES)
    local counter, fault = load(KEYS[first + index], decode_counter)
    if fault and not (action == RESET and fault == CORRUPT) then return string.char(fault) end
    -- Every field is named at once, so that the table never grows.
    demands[index] = { kind = kind, shadow = shadow == 1, limit = limit, x = x, y = y, cost = cost, counter = counter,
      fault = fault, expires = false, now = 0, used = 0, mark = 0, fits = false, changed = false }
  end
  if time < from or time >= till then return pack('<Bd', OUTSIDE, time) end

  local reply = string.char(ADJUSTED)
  if action == CHECK or action == PEEK then
    reply = decide(demands, action == CHECK, time)
  -- A cluster's client may send a call again, so there each adjustment has a key of its own that marks it as done.
  elseif keys == count or call('SET', KEYS[first + keys], '', 'NX', 'EX', 60) then
    for _, d in ipairs(demands) do
      local c = d.counter
      d.changed = c and expiry(c) > time and (action == RESET and reset(c) or refund(c, d.x, d.y, d.cost))
    end
  end
  for index, d in ipairs(demands) do
    if d.fault then call('DEL', KEYS[first + index]) end
    if d.changed then save_counter(KEYS[first + index], d.counter) end
  end
  return reply
end
