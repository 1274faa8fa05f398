-- The operations on counters: limit/check.rs, and their part of bound_op.rs. A check decides
-- several limits together: all are charged, or none.

-- The verdicts, as in reply.rs.
local ALLOWED = 0
local DENIED = 1
local NEVER_FITS = 2

-- The kind of reply, and the time. In a decision, a status for each charge follows.
local TIMED_REPLY = '<Bd'
-- verdict, was_charged, remaining, used, retry, next_unit, full, at, generation
local STATUS = '<BBddddddd'

-- The flags of a charge, as in request.rs.
local SHADOW = 1
local ESTIMATE = 2
local BLOCK = 4
local MAY_BLOCK = 8

---What an operation asks of one counter, and what has come of it so far.
---@class Charge
---@field key string
---@field cost integer
---@field needs integer What must be left for it to pass: its cost, and for an estimate at least 1.
---@field shadow boolean Counted and reported, but never the reason for a refusal.
---@field is_block boolean A unit of it is spent when the charge before it is denied.
---@field may_block boolean If not, a block is only read.
---@field rate Rate|false A refund has none.
---@field stamp Stamp|false Only a refund has one.
---@field counter Counter?
---@field fault Fault?
---@field lifetime integer How long the stored counter lasts.
---@field usage Usage|false
---@field verdict integer|false
---@field to_save Counter|false

---@return Rate
local function decode_rate(kind, limit, first, second)
  if kind == SLIDING then
    return { algorithm = SlidingWindow, limit = limit, window = first }
  elseif kind == GCRA then
    return { algorithm = Gcra, limit = limit, interval = first }
  elseif kind == FIXED then
    return { algorithm = FixedWindow, limit = limit, window = first }
  elseif kind == CALENDAR then
    return { algorithm = FixedWindow, limit = limit, start = first, ends = second }
  elseif kind == SLOTS then
    return { algorithm = ALGORITHMS[SLOTS], limit = limit, lease = first, holder = second }
  end
end

---Each fetched value serves once, since the reader may write.
local function get(key)
  local bytes = fetched and fetched[key]
  if not bytes then
    return call('GET', key)
  end

  fetched[key] = false
  return bytes
end

---The charge at `place` in the request, with the counter at `key`.
---@return Charge
local function load_charge(key, action, request, place)
  local kind, flags, limit, first, second, cost = unpack(CHARGE, request, place)
  local counter, fault = load_cell(get(key), decode_counter)

  -- Every field is named at once, so that the table never grows.
  return {
    key = key,
    cost = cost,
    needs = flags % BLOCK >= ESTIMATE and max(cost, 1) or cost,
    shadow = flags % ESTIMATE == SHADOW,
    is_block = flags % MAY_BLOCK >= BLOCK,
    may_block = flags >= MAY_BLOCK,
    rate = action ~= REFUND and decode_rate(kind, limit, first, second),
    stamp = action == REFUND and { at = first, generation = second },
    counter = counter,
    fault = fault,
    lifetime = 0,
    usage = false,
    verdict = false,
    to_save = false,
  }
end

---Gives the charge a live counter of its rate's algorithm, and its usage and verdict at `time`.
---@param charge Charge
local function read(charge, time)
  local rate = charge.rate
  if heal(charge.counter, rate) then
    charge.to_save = charge.counter
  end

  charge.lifetime = lifetime_of(charge.counter, time)
  if charge.lifetime == 0 then
    charge.counter = new_counter(rate)
  elseif charge.counter.algorithm ~= rate.algorithm then
    charge.counter = converted(charge.counter, rate)
  end

  -- A block keeps the length that it was started with.
  if charge.is_block and charge.counter.hits ~= '' then
    rate.window = charge.counter.window
  end

  charge.usage = usage_of(charge.counter, rate, time)
  if charge.needs > rate.limit then
    charge.verdict = NEVER_FITS
  elseif charge.needs == 0 or rate.algorithm.admits(rate, charge.usage, charge.needs) then
    charge.verdict = ALLOWED
  else
    charge.verdict = DENIED
  end
end

---A wait as the caller counts it, whose time is `behind` the counter's.
local function delayed(wait, behind, longest)
  if wait > 0 then
    return min(wait + behind, longest)
  end
  return 0
end

---@param charge Charge
---@param was_charged boolean
local function encode_status(charge, was_charged, time)
  local counter = charge.counter
  local remaining, retry, next_unit, full = level(counter, charge.rate, charge.usage, charge.needs)
  local behind = charge.usage.now - time
  -- A counter that is left as it was frees the whole limit when it expires.
  local longest = was_charged and math.huge or charge.lifetime

  return pack(
    STATUS,
    charge.verdict,
    was_charged and 1 or 0,
    remaining,
    charge.usage.used,
    delayed(retry, behind, longest),
    delayed(next_unit, behind, longest),
    delayed(full, behind, longest),
    charge.rate.holder or counter.at,
    counter.generation % GENERATIONS
  )
end

---@param block Charge It is not in force yet.
local function start_block(block, time)
  spend(block.counter, block.rate, block.usage, 1)
  block.to_save = block.counter
  block.lifetime = lifetime_of(block.counter, time)
  block.verdict = DENIED
end

-- Each action marks the counters that need saving, and returns its reply.

---Spends the charges if every enforced one fits.
---@param charges Charge[]
local function check(charges, time)
  local is_allowed = true
  for _, charge in ipairs(charges) do
    read(charge, time)
    if charge.verdict ~= ALLOWED and not charge.shadow then
      is_allowed = false
    end
  end

  local reply = pack(TIMED_REPLY, REPLY_DECIDED, time)
  for index, charge in ipairs(charges) do
    local may_start = charge.is_block and charge.may_block
    if may_start and charge.verdict == ALLOWED and charges[index - 1].verdict == DENIED then
      start_block(charge, time)
    end

    local is_charged = is_allowed and charge.verdict == ALLOWED and charge.cost > 0
    if is_charged then
      spend(charge.counter, charge.rate, charge.usage, charge.cost)
      charge.to_save = charge.counter
    end
    reply = reply .. encode_status(charge, is_charged, time)
  end
  return reply
end

---@param charges Charge[]
local function peek(charges, time)
  local reply = pack(TIMED_REPLY, REPLY_DECIDED, time)
  for _, charge in ipairs(charges) do
    read(charge, time)
    reply = reply .. encode_status(charge, false, time)
  end
  return reply
end

---@param charges Charge[]
local function refund(charges)
  for _, charge in ipairs(charges) do
    if refund_counter(charge.counter, charge.stamp, charge.cost) then
      charge.to_save = charge.counter
    end
  end
  return string.char(REPLY_ADJUSTED)
end

---@param charges Charge[]
local function reset(charges)
  for _, charge in ipairs(charges) do
    if reset_counter(charge.counter) then
      charge.to_save = charge.counter
    end
  end
  return string.char(REPLY_ADJUSTED)
end

local ACTIONS = {
  [CHECK] = check,
  [PEEK] = peek,
  [REFUND] = refund,
  [RESET] = reset,
}

---@param request string
---@param keys_before integer How many of KEYS belong to earlier operations.
---@return string reply
local function apply(request, keys_before)
  local count, action, valid_from, valid_till, as_of, first_charge = unpack(HEADER, request)

  local charges = {}
  for index = 1, count do
    local place = first_charge + (index - 1) * CHARGE_BYTES
    local charge = load_charge(KEYS[keys_before + index], action, request, place)

    -- A reset is how an operator gets rid of a corrupt counter, so it alone gets past one.
    if charge.fault and not (action == RESET and charge.fault == REPLY_CORRUPT) then
      return string.char(charge.fault)
    end
    charges[index] = charge
  end

  local time = max(clock, as_of)
  if time < valid_from or time >= valid_till then
    return pack(TIMED_REPLY, REPLY_OUTSIDE, time)
  end

  local after_charges = first_charge + count * CHARGE_BYTES
  local reply = ACTIONS[action](charges, time, request, after_charges)

  for _, charge in ipairs(charges) do
    if charge.fault then
      call('DEL', charge.key)
    elseif charge.to_save then
      save_counter(charge.key, charge.to_save)
    end
  end
  return reply
end
