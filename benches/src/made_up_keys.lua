-- Every request has an API key that does not exist.

---@type integer
local count = 0

---@return string
function request()
  count = count + 1
  return wrk.format('GET', nil, { ['Authorization'] = 'Bearer guess-' .. count })
end
