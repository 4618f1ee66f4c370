import { kindOf } from "../options.js";
import type { Driver } from "./driver.js";
import { ioredis } from "./ioredis.js";
import { nodeRedisSentinel } from "./node-redis-sentinel.js";
import { nodeRedis } from "./node-redis.js";

export function driverOf(client: object, timeout: number): Driver {
  const has = (...methods: string[]) => methods.every((name) => typeof Object(client)[name] === "function");
  if (has("sendCommand", "duplicate", "callBuffer")) return ioredis(client as never, timeout);
  if (has("sendCommand", "duplicate", "getMasterNode")) return nodeRedisSentinel(client as never, timeout);
  if (has("sendCommand", "duplicate", "withTypeMapping", "destroy")) return nodeRedis(client as never);
  throw new TypeError(
    "client must be a Redis or Cluster of ioredis 5 or later, from createClient or createCluster of redis 5 or later, " +
      `or from createSentinel of redis 6 or later, not ${kindOf(client)}`,
  );
}
