-- The commands that rockscache runs for a fill. ARGV: the value, the caller, seconds to live.
local key = KEYS[1]
if redis.call('HGET', key, 'lockOwner') == ARGV[2] then
  redis.call('HSET', key, 'value', ARGV[1])
  redis.call('HDEL', key, 'lockUntil')
  redis.call('HDEL', key, 'lockOwner')
  redis.call('EXPIRE', key, ARGV[3])
end
