-- On a full server, a counter that exists goes on counting, since it takes little more room. No new one is made.
local apply_to_any = apply
local function apply(request, first)
  for index = 1, string.byte(request) do
    if not call('GET', KEYS[first + index]) then
      error({ err = 'OOM the server is at its `maxmemory`, and has no room for a new counter' })
    end
  end
  return apply_to_any(request, first)
end
