
-- Runs each operation by itself, so that one that fails does not fail its neighbours.
local replies, first = { nil }, 0
for index = 2, #ARGV do
  local request = ARGV[index]
  local ok, reply = pcall(apply, request, first)
  replies[index - 1] = ok and reply or string.char(FAILED) .. tostring(type(reply) == 'table' and reply.err or reply)
  first = first + string.byte(request)
end
return replies
