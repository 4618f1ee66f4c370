import slotOf from "cluster-key-slot";
import type { Cluster, Command as Request, Redis } from "ioredis";
import { ignore } from "../time.js";
import { onePrimary, type Command, type Driver } from "./driver.js";

/** Taken from the client, since the application's copy of ioredis may not be one that this package could import. */
function requestClassOf(client: Redis | Cluster): typeof Request {
  const sendCommand = { value: (request: Request) => request.constructor };
  return Object.create(client, { options: { value: {} }, sendCommand }).call("ping");
}

/** The commands of one turn of the event loop leave in one write, where ioredis would make a system call for each. */
function corked(redis: Redis): Redis {
  const { stream } = redis;
  if (stream?.writableCorked === 0) {
    stream.cork();
    process.nextTick(() => stream.uncork());
  }
  return redis;
}

export function ioredis(client: Redis | Cluster, timeout: number): Driver {
  class Untimed extends requestClassOf(client) {
    // A commandTimeout would drop a late reply, and with it a lease that must be released.
    override setTimeout() {}
  }
  const request = (command: Command, asBytes?: boolean) =>
    new Untimed(command[0] as string, command.slice(1), { replyEncoding: asBytes ? null : "utf8" });
  const send = (to: Redis | Cluster, request: Request) => to.sendCommand(request) as Promise<unknown>;

  const connect = async (model: Redis) => {
    const own = model.duplicate({
      db: model.condition?.select ?? model.options.db,
      lazyConnect: true,
      retryStrategy: null,
      sentinelRetryStrategy: () => null,
      failoverDetector: false,
      sentinelCommandTimeout: timeout,
      connectTimeout: timeout,
      disconnectTimeout: 0,
      socketTimeout: undefined,
      enableReadyCheck: false,
    });
    own.on("error", ignore).on("connect", () => own.stream.unref());
    const close = () => void (own.status !== "end" && own.disconnect());
    return { opened: own.connect(), send: (command: Command) => send(own, request(command)), close };
  };
  const common = { prefix: String(client.options.keyPrefix ?? ""), isClosed: () => client.status === "end" };

  if (!client.isCluster) {
    const redis = client as Redis;
    return {
      ...common,
      ...onePrimary((command, _, asBytes) => send(corked(redis), request(command, asBytes))),
      missesFailovers: Boolean(redis.options.sentinels),
      connect: () => connect(redis),
      // It asks the Sentinels whenever it connects.
      rediscover: async () => (redis.status === "reconnecting" ? redis.connect() : redis.stream?.destroy()),
    };
  }

  const cluster = client as Cluster;
  const owners = () => [...new Set(cluster.slots.map((nodes) => nodes[0]))].filter(Boolean);
  let primaries = owners();
  cluster.on("refresh", () => (primaries = owners()));
  const nodeAt = (address: string) => {
    const node = cluster.nodes().find(({ options }) => `${options.host}:${options.port}` === address);
    if (node) return node;
    // It forgets a node whose connection has closed.
    if (cluster.status === "ready") cluster.refreshSlotsCache();
    throw new Error(`there is no connection to ${address || "the Cluster"}`);
  };
  return {
    ...common,
    clustered: true,
    primaries: () => primaries,
    primaryOf: (key) => cluster.slots[slotOf(key)]?.[0] ?? "",
    // It cannot find the key of a module's command.
    send: (command, key, asBytes) => send(cluster, Object.assign(request(command, asBytes), { slot: slotOf(key) })),
    sendTo: async (primary, command) => send(nodeAt(primary), request(command)),
    connect: async (primary) => connect(nodeAt(primary)),
    rediscover: () =>
      new Promise((done, fail) => cluster.refreshSlotsCache((error) => (error ? fail(error) : done(0)))),
  };
}
