// Each driver, set up as an application would.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

const ignore = () => {};

async function ioredis({ Redis, Cluster }, { topology, nodes, service, database, timeout, keyPrefix, ...login }) {
  const options = { ...login, keyPrefix, db: database, commandTimeout: timeout };
  const client =
    topology === "cluster"
      ? new Cluster(nodes, { redisOptions: options })
      : new Redis({ ...options, ...(topology === "sentinel" ? { sentinels: nodes, name: service } : nodes[0]) });
  client.on("error", ignore);
  await once(client, "ready").catch(ignore);
  return { client, close: () => client.disconnect() };
}

async function nodeRedis(redis, { topology, nodes, service, timeout, keyPrefix, ...login }) {
  const common = { keyPrefix, commandOptions: { timeout } };
  const client = {
    standalone: () => redis.createClient({ ...common, ...login, socket: nodes[0] }),
    sentinel: () =>
      redis.createSentinel({ ...common, name: service, sentinelRootNodes: nodes, nodeClientOptions: login }),
    cluster: () => redis.createCluster({ ...common, rootNodes: [{ socket: nodes[0] }], defaults: login }),
  }[topology]();
  client.on("error", ignore);
  // One server that is down is tried for ever.
  const refused = topology === "standalone" ? once(client, "error") : sleep(20_000, undefined, { ref: false });
  await Promise.race([client.connect().catch(ignore), refused]);
  return { client, close: () => client.isOpen && client.destroy() };
}

/** `driver` is the name of a package. */
export async function connect(driver, settings) {
  const { default: exported, ...named } = await import(driver);
  return driver.startsWith("ioredis") ? ioredis(exported, settings) : nodeRedis(named, settings);
}
