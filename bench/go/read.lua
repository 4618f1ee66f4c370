-- The commands that rockscache runs for a read. ARGV: now, the lock's end, the caller.
local key = KEYS[1]
local value = redis.call('HGET', key, 'value')
local deadline = redis.call('HGET', key, 'lockUntil')
local taken = deadline and tonumber(deadline) >= tonumber(ARGV[1])
if taken or (value and not deadline) then
  return { value, deadline }
end
redis.call('HSET', key, 'lockUntil', ARGV[2])
redis.call('HSET', key, 'lockOwner', ARGV[3])
return { value, 'LOCKED' }
