-- The commonest check, for the rows `redis-1` and `redis-64` of the comparison: every limit is GCRA under the interval
-- that its counter has, and allows. It answers with the new cells, and core works the waits out from those.
--
-- It is written without functions, and returns before the general ones are defined, since that alone costs as much as a
-- check. Any other operation is left as it is for them.
do
  local cells, ttls = { '' }, { 0 }
  local first, unanswered = 0, 0
  for number = 1, #ARGV - 1 do
    local request = ARGV[number + 1]
    local count, action, from, till, _, place = unpack(HEADER, request)
    local passes = action == CHECK and count > 0 and clock >= from and clock < till

    for index = 1, passes and count or 0 do
      local key = KEYS[first + index]
      local kind, _, burst, interval, _, cost = unpack(DEMAND, request, place + (index - 1) * DEMAND_BYTES)
      passes = kind == GCRA and cost > 0 and cost <= burst
      local bytes = passes and (fetched and fetched[key] or redis.pcall('GET', key))
      local debt, generation = 0, clock % 2 ^ 32
      if bytes and #bytes == 33 then
        local version, at, stored_generation, stored_kind, stored_debt, stored_interval = unpack(COUNTER, bytes)
        passes = version == VERSION and stored_kind == GCRA and stored_interval == interval and at <= clock
          and stored_debt <= MAX_DEBT
        debt = stored_debt - (clock - at) * 1000
        if debt > 0 or at == clock then generation = stored_generation else debt = 0 end
      elseif bytes then
        passes = false
      end
      passes = passes and debt <= (burst - cost) * interval
      if not passes then break end

      debt = debt + cost * interval
      cells[index] = pack(COUNTER, VERSION, clock, generation, GCRA, debt, interval)
      ttls[index] = debt / 1e9 + (shortest_ttl + 1)
    end

    local reply = passes and PACED
    for index = 1, passes and count or 0 do
      local key = KEYS[first + index]
      -- A server that refuses writes refuses the first, and the general functions then report it.
      if redis.pcall('SET', key, cells[index], 'EX', string.format('%d', ttls[index])).err then
        reply = false
        break
      end
      if fetched then fetched[key] = cells[index] end
      reply = reply .. cells[index]
    end

    replies[number] = reply
    if not reply then unanswered = unanswered + 1 end
    first = first + count
  end
  if unanswered == 0 then return replies end
end

