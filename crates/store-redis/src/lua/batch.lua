
-- Runs each operation by itself, so that one that fails does not fail its neighbours.
local first = 0
for number = 1, #ARGV - 1 do
  local request = ARGV[number + 1]
  if not replies[number] then
    local ok, reply = pcall(apply, request, first)
    replies[number] = ok and reply or string.char(FAILED) .. tostring(type(reply) == 'table' and reply.err or reply)
  end
  first = first + string.byte(request)
end
return replies
