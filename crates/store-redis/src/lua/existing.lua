-- On a full server, a counter that exists goes on counting, since it takes little more room. No new
-- one is made.

local apply_to_any = apply

local function apply(request, keys_before)
  local key_count = string.byte(request)
  for index = 1, key_count do
    if not call('GET', KEYS[keys_before + index]) then
      error({ err = 'OOM the server is at its `maxmemory`, and has no room for a new counter' })
    end
  end

  return apply_to_any(request, keys_before)
end
