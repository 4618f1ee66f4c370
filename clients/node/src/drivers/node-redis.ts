import slotOf from "cluster-key-slot";
import type { RedisClientType as Client, RedisClusterType, RedisSentinelType } from "redis";
import { ignore } from "../time.js";
import type { Command, Connection, Driver } from "./driver.js";

// These replace the application's own mapping. 36 is RESP's "$".
const AS_TEXT = { typeMapping: {} };
const AS_BYTES = { typeMapping: { 36: Buffer } };

function connect(model: Client): Connection {
  const socket = { ...model.options?.socket, reconnectStrategy: false as const, socketTimeout: undefined };
  const own = model.duplicate({ socket, clientSideCache: undefined, pingInterval: 0 });
  own.on("error", ignore).unref();
  const close = () => void (own.isOpen && own.destroy());
  return { opened: own.connect(), send: (command) => own.sendCommand(command, AS_TEXT), close };
}

export function nodeRedis(client: Client | RedisClusterType | RedisSentinelType): Driver {
  const common = {
    prefix: String((client as { _keyPrefix?: unknown })._keyPrefix ?? ""),
    missesFailovers: false,
    isClosed: () => !client.isOpen,
  };

  if (!("masters" in client)) {
    const sentinel = "getMasterNode" in client ? client : undefined;
    const send = (command: Command, _?: string, asBytes?: boolean) =>
      sentinel?.sendCommand(false, command, asBytes ? AS_BYTES : AS_TEXT) ??
      (client as Client).sendCommand(command, asBytes ? AS_BYTES : AS_TEXT);
    return {
      ...common,
      clustered: false,
      primaries: () => [""],
      primaryOf: () => "",
      send,
      sendTo: (_, command) => send(command),
      connect: async () => connect(((await sentinel?._execute(false, async (node) => node)) ?? client) as Client),
      rediscover: async () => {},
    };
  }

  const nodeAt = async (address: string) => {
    const node = client.masters.find((master) => master.address === address);
    if (!node || !client.isOpen) throw new Error(`there is no connection to ${address || "the Cluster"}`);
    return (await client.nodeClient(node)) as Client;
  };
  return {
    ...common,
    clustered: true,
    primaries: () => client.masters.map((master) => master.address),
    primaryOf: (key) => client.slots[slotOf(key)]?.master.address ?? "",
    send: (command, key, asBytes) => client.sendCommand(key, false, command, asBytes ? AS_BYTES : AS_TEXT),
    sendTo: async (primary, command) => (await nodeAt(primary)).sendCommand(command, AS_TEXT),
    connect: async (primary) => connect(await nodeAt(primary)),
    rediscover: async (healthy) => client._slots.rediscover((await nodeAt(healthy)) as never),
  };
}
