-- The operations on counters: check.rs, and their part of bound_op.rs.

local function shifted(time, by, most)
  return time > 0 and min(time + by, most) or 0
end

local function decide(demands, spend, time)
  local allowed = spend
  for _, d in ipairs(demands) do
    local c = d.counter
    d.healed = heal(c, d) and c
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

-- Each fetched value serves once, since the reader may write.
local function get(key)
  local bytes = fetched and fetched[key]
  if not bytes then return call('GET', key) end
  fetched[key] = false
  return bytes
end

local function apply(request, first)
  local count, action, from, till, as_of, place = unpack(HEADER, request)
  local demands, time = {}, max(clock, as_of)
  for index = 1, count do
    local kind, shadow, limit, x, y, cost = unpack(DEMAND, request, place + (index - 1) * DEMAND_BYTES)
    local counter, fault = load(get(KEYS[first + index]), decode_counter)
    if fault and not (action == RESET and fault == CORRUPT) then return string.char(fault) end
    -- Every field is named at once, so that the table never grows.
    demands[index] = { kind = kind, shadow = shadow == 1, limit = limit, x = x, y = y, cost = cost, counter = counter,
      fault = fault, expires = false, now = 0, used = 0, mark = 0, fits = false, changed = false, healed = false }
  end
  if time < from or time >= till then return pack('<Bd', OUTSIDE, time) end

  local reply = string.char(ADJUSTED)
  if action == CHECK or action == PEEK then
    reply = decide(demands, action == CHECK, time)
  else
    for _, d in ipairs(demands) do
      local c = d.counter
      d.changed = c and expiry(c) > time and (action == RESET and reset(c) or refund(c, d.x, d.y, d.cost))
    end
  end
  for index, d in ipairs(demands) do
    if d.fault then call('DEL', KEYS[first + index]) end
    if d.changed then
      save_counter(KEYS[first + index], d.counter)
    elseif d.healed then
      save_counter(KEYS[first + index], d.healed)
    end
  end
  return reply
end
