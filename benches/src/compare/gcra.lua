-- The script that a team would write for itself. ARGV: the interval in microseconds, and the burst.
local interval, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local paid_at = math.max(tonumber(redis.call('GET', KEYS[1])) or now, now) + interval
local room = burst * interval - (paid_at - now)
if room < 0 then return { 0, 0, -room } end
redis.call('SET', KEYS[1], string.format('%d', paid_at), 'PX', string.format('%d', math.ceil((paid_at - now) / 1000)))
return { 1, math.floor(room / interval), 0 }
