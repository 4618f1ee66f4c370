spring.main.banner-mode: "off"
spring.data.redis.host: 127.0.0.1
logging.level.root: error
guard.enabled: false
---
spring.config.activate.on-profile: guard-starter
guard:
  enabled: true
  key-prefix: ""
  caches:
    steady: { ttl: 10m }
    brief: { ttl: 2s, jitter: "0" }
