-- One counter: counter.rs and the three algorithms. `a` and `b` are the window and total of a log, the debt and
-- interval of GCRA, or the count and end of a fixed window. A log's hits stay packed, and are spliced.

local MAX_LEAD = 86400000000

local function decode_counter(bytes)
  if #bytes < 33 then return nil end
  local at, generation, kind, a, b = unpack('<I8I4I4I8I8', bytes, 2)
  local valid, hits = #bytes == 33, ''
  if kind == SLIDING then
    hits = sub(bytes, 42)
    valid = #bytes >= 41 and unpack('<I8', bytes, 34) * HIT_BYTES == #hits and a >= 1 and a <= MAX_PERIOD and b <= MAX_LIMIT
  elseif kind == GCRA then
    valid = valid and a <= MAX_DEBT and b >= 1 and b <= MAX_DEBT
  else
    valid = valid and kind == FIXED and a <= MAX_LIMIT and b > at and b < 2 ^ 53
  end
  return valid and at <= MAX_TIME and { at = at, generation = generation, kind = kind, a = a, b = b, hits = hits }
end

local function expiry(c)
  if c.kind == GCRA then return c.at + max(ceil(c.a / 1000), 1) end
  return c.kind == SLIDING and c.at + c.a or c.b
end

local function save_counter(key, c)
  local bytes = pack(COUNTER, VERSION, c.at, c.generation % 2 ^ 32, c.kind, c.a, c.b)
  save(key, c.kind == SLIDING and bytes .. pack('<I8', #c.hits / HIT_BYTES) .. c.hits or bytes, expiry(c))
end

-- ceil(debt * new / old), by long multiplication, since the product is not exact in a double.
local function rescale(debt, new, old)
  local part, quotient, remainder = debt % old, 0, 0
  for bit = 52, 0, -1 do
    quotient = quotient * 2
    if remainder >= old - remainder then quotient, remainder = quotient + 1, remainder - (old - remainder) else remainder = remainder * 2 end
    if floor(new / 2 ^ bit) % 2 == 1 then
      if remainder >= old - part then quotient, remainder = quotient + 1, remainder - (old - part) else remainder = remainder + part end
    end
  end
  return min(floor(debt / old) * new + quotient + min(remainder, 1), MAX_DEBT)
end

-- The place of the first hit that is still in the window, and the cost from there on.
local function split(c, now, window)
  local hits, place, used = c.hits, 1, c.b
  while place < #hits do
    local at, cost = unpack(HIT, hits, place)
    if at + window > now then break end
    place, used = place + HIT_BYTES, used - cost
  end
  return place, used
end

-- A counter of the demand's algorithm with the usage of `old`, if any.
local function converted(old, d)
  local units, at, ends, generation = 0, clock, 0, clock
  if old then
    at, ends, generation, units = old.at, expiry(old), old.generation + 1, old.a
    if old.kind == SLIDING then units = select(2, split(old, at, old.a)) end
    if old.kind == GCRA then units = min(ceil(old.a / old.b), MAX_LIMIT) end
  end
  local c = { at = at, generation = generation, kind = d.kind, a = units, b = ends, hits = '' }
  if d.kind == SLIDING then c.a, c.b, c.hits = d.x, units, units > 0 and pack(HIT, at, units) or '' end
  if d.kind == GCRA then c.a, c.b = min(units * d.x, MAX_DEBT), d.x end
  return c
end

-- The units in use at `now` under the demand's rate, and the first live hit, the debt or the window's end.
local function usage(c, d, now)
  if c.kind == SLIDING then
    local place, used = split(c, now, d.x)
    return used, place
  elseif c.kind == GCRA then
    local debt = max((c.b == d.x and c.a or rescale(c.a, d.x, c.b)) - (now - c.at) * 1000, 0)
    return ceil(debt / d.x), debt
  elseif c.at < d.x then
    return 0, d.y
  end
  return c.a, c.at < d.y and d.y or c.b
end

-- The time until `units` fit, given that they do not now.
local function wait(c, d, now, used, mark, units)
  if c.kind == GCRA then return ceil(max(mark - (d.limit - units) * d.x, 0) / 1000) end
  if c.kind == FIXED then return mark - now end
  for place = mark, #c.hits, HIT_BYTES do
    local at, cost = unpack(HIT, c.hits, place)
    used = used - cost
    if used + units <= d.limit then return at + d.x - now end
  end
  error('a stored log does not add up to its total')
end

local function level(c, d, now, used, mark)
  local remaining, full = max(d.limit - used, 0), 0
  if c.kind == SLIDING then
    if #c.hits > 0 then full = max(unpack(HIT, c.hits, #c.hits - HIT_BYTES + 1) + d.x - now, 0) end
  elseif used > 0 then
    full = wait(c, d, now, used, mark, d.limit)
  end
  local next_unit = remaining < d.limit and wait(c, d, now, used, mark, remaining + 1) or 0
  local retry = 0
  if d.cost > remaining and d.cost <= d.limit then
    retry = d.cost == remaining + 1 and next_unit or wait(c, d, now, used, mark, d.cost)
  end
  return remaining, retry, next_unit, full
end

local function merged(hits, slice)
  local parts, last_at, last_cost = {}, unpack(HIT, hits)
  for place = 1 + HIT_BYTES, #hits, HIT_BYTES do
    local at, cost = unpack(HIT, hits, place)
    if floor(at / slice) ~= floor(last_at / slice) then
      parts[#parts + 1], last_cost = pack(HIT, last_at, last_cost), 0
    end
    last_at, last_cost = at, last_cost + cost
  end
  return table.concat(parts) .. pack(HIT, last_at, last_cost)
end

-- Spends a cost that fits, and returns the new usage.
local function charge(c, d, now, used, mark)
  c.at = now
  if c.kind == GCRA then
    c.a, c.b = mark + d.cost * d.x, d.x
    return used + d.cost, c.a
  elseif c.kind == FIXED then
    if used < c.a then c.generation = c.generation + 1 end
    c.a, c.b = used + d.cost, mark
    return c.a, mark
  end
  if c.a ~= d.x then c.generation = c.generation + 1 end
  local hits, slice, last = c.hits, ceil(d.x / EXACT), #c.hits - HIT_BYTES + 1
  local crowded, at, cost = last - mark >= (EXACT - 1) * HIT_BYTES, nil, 0
  if last >= mark then at, cost = unpack(HIT, hits, last) end
  if at == now or crowded and floor(at / slice) == floor(now / slice) then
    hits = sub(hits, mark, last - 1) .. pack(HIT, now, cost + d.cost)
  else
    hits = (mark > 1 and sub(hits, mark) or hits) .. pack(HIT, now, d.cost)
    if crowded then hits = merged(hits, slice) end
  end
  c.a, c.b, c.hits = d.x, used + d.cost, hits
  return c.b, 1
end

-- Returns whether the counter needs saving.
local function refund(c, charged_at, generation, cost)
  if c.generation ~= generation or c.kind == GCRA and c.at ~= charged_at then return false end
  if c.kind ~= SLIDING then
    c.a = max(c.a - cost * (c.kind == GCRA and c.b or 1), 0)
  elseif charged_at + c.a > max(clock, c.at) then
    local found
    for place = #c.hits - HIT_BYTES + 1, 1, -HIT_BYTES do
      if unpack(HIT, c.hits, place) < charged_at then break end
      found = place
    end
    if found then
      local at, held = unpack(HIT, c.hits, found)
      c.hits = sub(c.hits, 1, found - 1) .. (held > cost and pack(HIT, at, held - cost) or '') .. sub(c.hits, found + HIT_BYTES)
      c.b = c.b - min(cost, held)
    end
  end
  return true
end

-- Shifts all its times so that its latest charge was `at`, and voids its receipts.
local function move_back(c, at)
  local shift, hits = c.at - at, {}
  for place = 1, #c.hits, HIT_BYTES do
    local hit_at, cost = unpack(HIT, c.hits, place)
    hits[#hits + 1] = pack(HIT, max(hit_at - shift, 0), cost)
  end
  if c.kind == FIXED then c.b = c.b - shift end
  c.at, c.hits, c.generation = at, table.concat(hits), (c.generation + 1) % 2 ^ 32
end

-- Brings a counter back from the future, with its usage. Returns whether it needs saving.
local function heal(c, d)
  if not c or c.at <= clock + MAX_LEAD then return false end
  move_back(c, clock)
  if c.kind == FIXED and d.kind == FIXED then c.b = clock - clock % d.x + d.x end
  if c.kind == FIXED and d.kind == CALENDAR then c.b = d.y end
  return true
end

local function reset(c)
  if c.kind == SLIDING then c.b, c.hits = 0, '' else c.a = 0 end
  move_back(c, min(clock, c.at))
  return true
end

