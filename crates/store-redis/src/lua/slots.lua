-- A limit on how much runs at once: limit/slots.rs. The leases stay packed as they are stored.

---@class SlotsCounter: Counter
---@field leases string In the order in which they were taken or renewed.

---@class SlotsRate: Rate
---@field lease integer
---@field holder integer

---@class SlotsUsage: Usage
---@field is_held boolean Whether the rate's holder has a slot.

-- The number of leases that follow.
local SLOTS_FIELDS = '<I8'
local SLOTS_FIELDS_BYTES = 8
-- holder, till
local LEASE = '<I7I7'
local LEASE_BYTES = 14
local MAX_SLOTS = 1024
-- Nobody knows when a slot will be released, so a caller is told to try again in a second.
local SLOT_WAIT = MICROS_PER_SECOND

---The leases that last beyond `now`, without that of `holder`.
---@param leases string
---@return string
local function other_leases(leases, holder, now)
  local kept = {}
  for place = 1, #leases, LEASE_BYTES do
    local other, till = unpack(LEASE, leases, place)
    if other ~= holder and till > now then
      kept[#kept + 1] = sub(leases, place, place + LEASE_BYTES - 1)
    end
  end
  return table.concat(kept)
end

---@type Algorithm
local Slots = { kind = SLOTS }
ALGORITHMS[SLOTS] = Slots

local function new_slots(at, generation, leases)
  return { algorithm = Slots, at = at, generation = generation, leases = leases }
end

function Slots.decode(bytes, place, at, generation)
  if #bytes < place - 1 + SLOTS_FIELDS_BYTES then
    return nil
  end

  local count, first_lease = unpack(SLOTS_FIELDS, bytes, place)
  local leases = sub(bytes, first_lease)
  if #leases ~= count * LEASE_BYTES or count > MAX_SLOTS then
    return nil
  end
  return new_slots(at, generation, leases)
end

function Slots.encode(counter)
  return pack(SLOTS_FIELDS, #counter.leases / LEASE_BYTES) .. counter.leases
end

function Slots.holding(_, at, generation)
  return new_slots(at, generation, '')
end

function Slots.held(counter)
  return #other_leases(counter.leases, nil, counter.at) / LEASE_BYTES
end

function Slots.expires_at(counter)
  local last = counter.at + 1
  for place = 1, #counter.leases, LEASE_BYTES do
    local _, till = unpack(LEASE, counter.leases, place)
    last = max(last, till)
  end
  return last
end

function Slots.usage(counter, rate, now)
  local usage = { now = now, used = 0, is_held = false }
  for place = 1, #counter.leases, LEASE_BYTES do
    local holder, till = unpack(LEASE, counter.leases, place)
    if till > now then
      usage.used = usage.used + 1
      usage.is_held = usage.is_held or holder == rate.holder
    end
  end
  return usage
end

function Slots.admits(rate, usage)
  return usage.used < rate.limit or usage.is_held
end

function Slots.spend(counter, rate, usage)
  local others = other_leases(counter.leases, rate.holder, usage.now)
  counter.leases = others .. pack(LEASE, rate.holder, usage.now + rate.lease)
  usage.used = #counter.leases / LEASE_BYTES
  usage.is_held = true
end

function Slots.wait()
  return SLOT_WAIT
end

function Slots.full(_, _, usage)
  return usage.used == 0 and 0 or SLOT_WAIT
end

function Slots.refund(counter, holder)
  local before = #counter.leases
  counter.leases = other_leases(counter.leases, holder, -1)
  return #counter.leases < before
end

function Slots.clear(counter)
  counter.leases = ''
end

function Slots.move_back(counter, shift)
  local earlier = {}
  for place = 1, #counter.leases, LEASE_BYTES do
    local holder, till = unpack(LEASE, counter.leases, place)
    earlier[#earlier + 1] = pack(LEASE, holder, max(till - shift, 0))
  end
  counter.leases = table.concat(earlier)
end
