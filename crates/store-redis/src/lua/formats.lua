-- The layouts and bounds of counters and of the operations on them.

local SLIDING, GCRA, FIXED, CALENDAR = 0, 1, 2, 3
local MAX_DEBT, MAX_LIMIT, MAX_PERIOD, MAX_TIME = 8640000000000000, 1e15, 316224000000000, 8e15
local COUNTER, HIT, HIT_BYTES, EXACT = '<BI8I4I4I8I8', '<I7I7', 14, 128
local CHECK, PEEK, REFUND, RESET = 0, 1, 2, 3
local ALLOWED, DENIED, NEVER_FITS = 0, 1, 2
local HEADER, DEMAND, DEMAND_BYTES, STATUS = '<BBddd', '<BBdddd', 34, '<BBdddddd'

-- One command reads every counter of a batch. It gives nothing for a key of another type, so what it did not find is
-- asked for again.
local fetched
if #KEYS > 2 then
  fetched = {}
  local values = call('MGET', spread(KEYS))
  for index = 1, #values do fetched[KEYS[index]] = values[index] end
end

