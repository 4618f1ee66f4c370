server.address: 127.0.0.1

spring:
  datasource.url: jdbc:${GUARD_MYSQL_URL}
  sql.init.mode: always

guard:
  caches:
    products:
      ttl: 5m
      null-ttl: 30s

management:
  endpoints.web.exposure.include: health, metrics
  endpoint.health.show-details: always
