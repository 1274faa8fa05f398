-- The operations on an idempotency key: record.rs and idempotency.rs.

local CLAIM_KEY, RENEW, COMPLETE, ABANDON, RELEASE, INSPECT, RESOLVE, FORGET = 0, 1, 2, 3, 4, 5, 6, 7
local RUNNING, UNKNOWN, TOO_LARGE, DONE, ABSENT = 0, 1, 2, 3, 4
local CLAIMED, IN_PROGRESS, REPLAY, NOT_KEPT, MISMATCH, HELD, RETIRED = 0, 1, 2, 3, 4, 5, 6
local APPLIED, COMPLETED, LOST = 0, 1, 2
local NOBODY, MAX_RETIRED = string.rep('\0', 16), 64
local RECORD, LEASE, FORMER = '<BI8c32c16I4I4', '<Bc16I8I8', '<c16I8B'

local function decode_record(bytes)
  if #bytes < 65 then return nil end
  local _, expires, fingerprint, owner, attempt, phase, place = unpack(RECORD, bytes)
  local payload, codec = '', 0
  if phase == DONE then codec, place = string.byte(bytes, place), place + 1 end
  if phase == RUNNING or phase == DONE then
    if #bytes < place + 7 or unpack('<I8', bytes, place) ~= #bytes - place - 7 then return nil end
    payload = sub(bytes, place + 8)
  elseif phase > DONE or #bytes ~= 65 then
    return nil
  end
  if codec ~= 0 then return nil, NEWER end
  return { expires = expires, fingerprint = fingerprint, owner = owner, attempt = attempt, phase = phase, payload = payload }
end

local function save_record(key, r)
  local tail = (r.phase == RUNNING or r.phase == DONE) and pack('<I8', #r.payload) .. r.payload or ''
  local head = pack(RECORD, VERSION, r.expires, r.fingerprint, r.owner, r.attempt, r.phase)
  save(key, head .. (r.phase == DONE and '\0' or '') .. tail, r.expires)
end

local function decode_lease(bytes)
  if #bytes < 33 then return nil end
  local _, owner, till, count = unpack(LEASE, bytes)
  if #bytes ~= 33 + count * 25 then return nil end
  local retired = {}
  for place = 34, #bytes, 25 do
    local token, remembered, released = unpack(FORMER, bytes, place)
    if remembered > clock then retired[#retired + 1] = { token = token, till = remembered, released = released } end
  end
  if till <= clock and #retired == 0 then owner, till = NOBODY, 0 end
  return { owner = owner, till = till, retired = retired }
end

local function save_lease(key, lease)
  local bytes, expires = pack(LEASE, VERSION, lease.owner, lease.till, #lease.retired), lease.till
  for _, former in ipairs(lease.retired) do
    bytes, expires = bytes .. pack(FORMER, former.token, former.till, former.released), max(expires, former.till)
  end
  save(key, bytes, expires)
end

local function retire(lease, token, length, released)
  if #lease.retired >= MAX_RETIRED then table.remove(lease.retired, 1) end
  table.insert(lease.retired, { token = token, till = clock + length, released = released })
end

-- Asked where the record would be, so that it holds on every node and after every failover. A server that hides INFO
-- is trusted.
local policy
local function eviction_policy()
  if not policy then
    local info = may_evict == 0 and redis.pcall('INFO', 'memory')
    policy = type(info) == 'string' and string.match(info, 'maxmemory_policy:([%w-]+)') or 'noeviction'
  end
  return policy
end

local function answer(kind, code, attempt, time, payload)
  return pack('<BBdd', kind, code, attempt or 0, time or 0) .. (payload or '')
end

-- A user without the right to STRLEN learns a record's size only by copying it, and the server does nothing else
-- meanwhile. So a call of this script stops once it has copied this many bytes of records that are too large for it.
local may_measure = redis.acl_check_cmd and redis.acl_check_cmd('STRLEN', KEYS[1])
local MAX_LARGE_BYTES = 2 ^ 21
local large_bytes = 0

local function apply(request, first)
  if large_bytes > MAX_LARGE_BYTES then return string.char(PUT_OFF) end
  local keys, action, flag, owner, fingerprint, length, keep, place = unpack('<BBBc16c32dd', request)
  local record_key, lease_key, payload = KEYS[first + 1], keys == 2 and KEYS[first + 2], sub(request, place)
  local size = may_measure and call('STRLEN', record_key) or 0
  local stored = size <= largest_cell and call('GET', record_key)
  if stored and #stored > largest_cell then
    size = #stored
    large_bytes = large_bytes + size
  end
  if size > largest_cell then return pack('<Bd', LARGE, size) end
  local record, record_fault = load(stored, decode_record)
  local lease, lease_fault
  if lease_key then lease, lease_fault = load(call('GET', lease_key), decode_lease) end
  for _, fault in ipairs({ record_fault or false, lease_fault or false }) do
    if fault and not (action == FORGET and fault == CORRUPT) then return string.char(fault) end
  end
  if record and record.expires <= clock then record = nil end
  lease = lease or { owner = NOBODY, till = 0, retired = {} }

  local former
  for _, each in ipairs(lease.retired) do former = former or each.token == owner and each end
  local finished = record and record.phase >= TOO_LARGE
  local leased = record and record.phase == RUNNING and lease.owner == record.owner and lease.till > clock
  local standing = not (record and record.owner == owner) and LOST or finished and COMPLETED or APPLIED

  if action == CLAIM_KEY then
    if former then return answer(CLAIM, RETIRED) end
    if record then
      if record.fingerprint ~= fingerprint then return answer(CLAIM, MISMATCH) end
      if finished then return answer(CLAIM, record.phase == DONE and REPLAY or NOT_KEPT, 0, 0, record.payload) end
      if standing == APPLIED then return answer(CLAIM, record.phase == RUNNING and CLAIMED or RETIRED, record.attempt) end
      if leased then return answer(CLAIM, IN_PROGRESS, 0, 0, record.payload) end
      if flag == 1 then return answer(CLAIM, HELD) end
      retire(lease, record.owner, length, 0)
    end
    if eviction_policy() ~= 'noeviction' then return string.char(EVICTING) .. policy end
    local attempt = record and min(record.attempt + 1, 2 ^ 32 - 1) or 1
    lease.owner, lease.till = owner, clock + length
    save_lease(lease_key, lease)
    save_record(record_key, { expires = clock + keep, fingerprint = fingerprint, owner = owner, attempt = attempt,
      phase = RUNNING, payload = payload })
    return answer(CLAIM, CLAIMED, attempt)
  end

  local function finish()
    record.expires, record.phase, record.payload = clock + keep, flag == 1 and DONE or TOO_LARGE, payload
    save_record(record_key, record)
  end

  if action == RENEW then
    if standing ~= APPLIED then return answer(SETTLED, standing) end
    if record.phase ~= RUNNING then return answer(SETTLED, LOST) end
    lease.owner, lease.till = owner, max(lease.owner == owner and lease.till or 0, clock + length)
    save_lease(lease_key, lease)
  elseif action == COMPLETE then
    if standing == APPLIED then finish() end
    if standing == COMPLETED then standing = APPLIED end
  elseif action == ABANDON then
    if standing == APPLIED then
      record.phase = UNKNOWN
      save_record(record_key, record)
    end
  elseif action == RELEASE then
    if former then return answer(SETTLED, former.released == 1 and APPLIED or LOST) end
    if standing == COMPLETED then return answer(SETTLED, COMPLETED) end
    retire(lease, owner, length, standing == APPLIED and 1 or 0)
    save_lease(lease_key, lease)
    if standing == APPLIED and flag == 1 and record.attempt > 1 then
      record.owner, record.attempt, record.phase = NOBODY, record.attempt - 1, UNKNOWN
      save_record(record_key, record)
    elseif standing == APPLIED then
      call('DEL', record_key)
    end
  else
    local before = answer(STATE, ABSENT)
    if leased then
      before = answer(STATE, RUNNING, record.attempt, lease.till - clock)
    elseif record then
      before = answer(STATE, max(record.phase, UNKNOWN), record.attempt, record.expires, record.payload)
    end
    if action == RESOLVE and record and not leased and not finished then
      record.owner = NOBODY
      finish()
    elseif action == FORGET and not leased then
      call('DEL', record_key)
      if lease_fault then call('DEL', lease_key) end
    end
    return before
  end
  return answer(SETTLED, standing)
end
