-- The commands that rockscache runs for an invalidation. ARGV: seconds to keep the old value.
local key = KEYS[1]
redis.call('HSET', key, 'lockUntil', 0)
redis.call('HDEL', key, 'lockOwner')
redis.call('EXPIRE', key, ARGV[1])
