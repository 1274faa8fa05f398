-- Ending reservations: limit/settlement.rs. After its charges, the request has an entry for each.

-- The kinds of entry, as in request.rs. The one that only reads needs no name here.
local MARKER = 0
local USAGE = 1
local TALLY = 2
local RENEW_SLOT = 4
local RELEASE_SLOT = 5

-- kind, the number of reserved charges that follow
local ENTRY = '<Bd'
-- at, generation, used, unused
local RESERVED = '<dddd'
local RESERVED_BYTES = 32

---Gives back the unused part of `count` charges, which begin at `place` in the request.
---@param charge Charge
---@return integer standing How much was used of those that the counter still has.
local function give_back(charge, request, place, count)
  local counter = charge.counter
  local standing = 0
  for index = 0, count - 1 do
    local at, generation, used, unused = unpack(RESERVED, request, place + index * RESERVED_BYTES)
    if lifetime_of(counter, clock) > 0 and counter.generation == generation then
      standing = standing + used
      if unused > 0 and counter.algorithm.refund(counter, at, unused) then
        charge.to_save = counter
      end
    end
  end
  return standing
end

---@param charge Charge
local function release(charge)
  local counter = charge.counter
  local has_slots = lifetime_of(counter, clock) > 0 and counter.algorithm == Slots
  if has_slots and Slots.refund(counter, charge.rate.holder) then
    charge.to_save = counter
  end
end

---Charges `units` whether or not they fit, up to the most that a counter holds.
---@param charge Charge It has been read.
local function overdraw(charge, units)
  local cost = min(units, MAX_LIMIT - charge.usage.used)
  if cost > 0 then
    spend(charge.counter, charge.rate, charge.usage, cost)
    charge.to_save = charge.counter
    charge.lifetime = lifetime_of(charge.counter, clock)
  end
end

---@param charges Charge[]
---@param place integer Where the entries begin in `request`.
ACTIONS[SETTLE] = function(charges, time, request, place)
  local reply = pack(TIMED_REPLY, REPLY_DECIDED, time)
  local is_repeat = false
  local standing = 0

  for _, charge in ipairs(charges) do
    local entry, count, first_reserved = unpack(ENTRY, request, place)
    place = first_reserved + count * RESERVED_BYTES
    if heal(charge.counter, charge.rate) then
      charge.to_save = charge.counter
    end

    -- What gives back works on the counter as it is stored, and what charges on its reading.
    if entry == USAGE and not is_repeat then
      standing = give_back(charge, request, first_reserved, count) + charge.cost
    elseif entry == RELEASE_SLOT then
      release(charge)
    end

    charge.needs = 0
    read(charge, time)
    local is_renewed = entry == RENEW_SLOT and charge.usage.is_held == true

    if entry == MARKER then
      is_repeat = not charge.rate.algorithm.admits(charge.rate, charge.usage, charge.cost)
      overdraw(charge, is_repeat and 0 or charge.cost)
    elseif entry == USAGE and not is_repeat then
      overdraw(charge, charge.cost)
    elseif entry == TALLY and not is_repeat then
      overdraw(charge, standing)
    elseif is_renewed then
      overdraw(charge, 1)
      charge.needs = charge.cost
    end
    reply = reply .. encode_status(charge, is_renewed, time)
  end
  return reply
end
