-- One command reads every counter. Each value serves once, since the reader may write. MGET gives nothing for a key of
-- another type, so what it did not find is asked for again.
local fetched
if #KEYS > 2 then
  fetched = {}
  local values = call('MGET', spread(KEYS))
  for index = 1, #values do fetched[KEYS[index]] = values[index] end
end

local function get(key)
  local bytes = fetched and fetched[key]
  if not bytes then return call('GET', key) end
  fetched[key] = false
  return bytes
end

