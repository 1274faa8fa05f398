-- What a team would write to take a slot and reserve an estimate under GCRA.
-- KEYS: the counter, and the slots. ARGV: the interval in microseconds, the burst, the estimate, the holder.
local interval, burst, estimate = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, string.format('%d', now))
if redis.call('ZCARD', KEYS[2]) >= 100 then return 0 end
local paid_at = math.max(tonumber(redis.call('GET', KEYS[1])) or now, now) + estimate * interval
if paid_at - now > burst * interval then return 0 end
redis.call('SET', KEYS[1], string.format('%d', paid_at), 'PX', string.format('%d', math.ceil((paid_at - now) / 1000)))
redis.call('ZADD', KEYS[2], string.format('%d', now + 30000000), ARGV[4])
redis.call('EXPIRE', KEYS[2], 30)
return 1
