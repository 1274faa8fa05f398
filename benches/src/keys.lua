-- Every request has a key of its own.
local count, run = 0, os.time()
request = function()
  count = count + 1
  return wrk.format('POST', nil, { ['Idempotency-Key'] = run .. '-' .. count, ['Content-Type'] = 'application/json' }, '{"amount":5}')
end
