import { invalid } from "../options.js";
import type { Driver } from "./driver.js";
import { ioredis } from "./ioredis.js";
import { nodeRedis } from "./node-redis.js";

export function driverOf(client: object, timeout: number): Driver {
  const has = (...methods: string[]) => methods.every((name) => typeof Object(client)[name] === "function");
  if (has("sendCommand", "duplicate", "callBuffer")) return ioredis(client as never, timeout);
  if (has("sendCommand", "duplicate", "withTypeMapping", "destroy")) return nodeRedis(client as never);
  const supported = "a Redis or Cluster of ioredis 5 or later, or from createClient, createSentinel or createCluster";
  // Only its class is shown, since its fields may hold a password.
  return invalid("client", `${supported} of redis 5 or later`, Object(client).constructor);
}
