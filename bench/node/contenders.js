// Each has its default settings, and no local tier. All store JSON.
import KeyvRedis from "@keyv/redis";
import { BentoCache, bentostore } from "bentocache";
import { redisDriver } from "bentocache/drivers/redis";
import { createCache } from "cache-manager";
import { Redis } from "ioredis";
import Keyv from "keyv";
import { createClient, createSentinel } from "redis";
import { Guard } from "redis-guard";

const host = "127.0.0.1";
const name = process.env.BENCH_SENTINEL;
const ioredis = (port) => new Redis(name ? { name, sentinels: [{ host, port }] } : { host, port });
const nodeRedis = (port) =>
  (name ? createSentinel({ name, sentinelRootNodes: [{ host, port }] }) : createClient({ socket: { host, port } }))
    .on("error", () => {})
    .connect();

function guarded(client) {
  const guard = new Guard(client);
  return {
    read: (key, ttl, load) => guard.getOrLoad(key, load, { ttl }),
    async readMany(ids, keyOf, ttl, load) {
      const rows = await guard.getOrLoadMany(ids, keyOf, (ids) => new Map(ids.map((id) => [id, load(id)])), { ttl });
      return [...rows.values()];
    },
    invalidate: (key) => guard.invalidate(key),
  };
}

function plain(client) {
  const fill = async (key, ttl, load) => {
    const value = await load();
    await (client.psetex ?? client.pSetEx).call(client, key, ttl, JSON.stringify(value));
    return value;
  };
  return {
    async read(key, ttl, load) {
      const text = await client.get(key);
      return text === null ? fill(key, ttl, load) : JSON.parse(text);
    },
    async readMany(ids, keyOf, ttl, load) {
      const keys = ids.map(keyOf);
      const values = [];
      for (const [n, text] of (await (client.mget ?? client.mGet).call(client, keys)).entries()) {
        values.push(text === null ? await fill(keys[n], ttl, () => load(ids[n])) : JSON.parse(text));
      }
      return values;
    },
    invalidate: (key) => client.del(key),
  };
}

export const contenders = {
  "guard-ioredis": (port) => guarded(ioredis(port).on("error", () => {})),
  "guard-node-redis": async (port) => guarded(await nodeRedis(port)),
  "plain-ioredis": (port) => plain(ioredis(port)),
  "plain-node-redis": async (port) => plain(await nodeRedis(port)),
  bentocache(port) {
    const stores = { redis: bentostore().useL2Layer(redisDriver({ connection: { host, port } })) };
    const cache = new BentoCache({ default: "redis", stores });
    return {
      read: (key, ttl, factory) => cache.getOrSet({ key, ttl, factory }),
      invalidate: (key) => cache.delete({ key }),
    };
  },
  "cache-manager"(port) {
    const cache = createCache({ stores: [new Keyv({ store: new KeyvRedis(`redis://${host}:${port}`) })] });
    return { read: (key, ttl, load) => cache.wrap(key, load, ttl), invalidate: (key) => cache.del(key) };
  },
};
