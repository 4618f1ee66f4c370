import slotOf from "cluster-key-slot";
import type { RedisClientType as Client, RedisClusterType } from "redis";
import { ignore } from "../time.js";
import { onePrimary, type Command, type Driver } from "./driver.js";

// These replace the application's own mapping. 36 is RESP's "$".
const [AS_TEXT, AS_BYTES] = [{ typeMapping: {} }, { typeMapping: { 36: Buffer } }];
export const mapping = (asBytes?: boolean) => (asBytes ? AS_BYTES : AS_TEXT);

export const basics = (client: { isOpen: boolean; _keyPrefix?: unknown }) => ({
  prefix: String(client._keyPrefix ?? ""),
  isClosed: () => !client.isOpen,
});

export function open(create: (options: object) => Client, options: { socket?: object; RESP?: unknown } = {}) {
  const socket = { ...options.socket, reconnectStrategy: false, socketTimeout: undefined };
  const own = create({ ...options, socket, clientSideCache: undefined, pingInterval: 0, disableOfflineQueue: false });
  own.on("error", ignore).unref();
  return {
    opened: own.connect(),
    isOpen: () => own.isOpen,
    send: (command: Command, asBytes?: boolean) => own.sendCommand(command, mapping(asBytes)),
    close: () => void (own.isOpen && own.destroy()),
  };
}

const connect = (model: Client) => open((own) => model.duplicate(own) as Client, { socket: model.options?.socket });

export function nodeRedis(client: Client | RedisClusterType): Driver {
  if (!("masters" in client)) {
    // The driver merges its options with ours for each command, which is several times slower if ours add a field.
    const mapped = client.withTypeMapping({});
    const send: Driver["send"] = (command, _, asBytes) => mapped.sendCommand(command, mapping(asBytes));
    return { ...basics(client), ...onePrimary(send), connect: async () => connect(client) };
  }

  const nodeAt = async (address: string) => {
    const node = client.masters.find((master) => master.address === address);
    if (!node || !client.isOpen) throw new Error(`there is no connection to ${address || "the Cluster"}`);
    return (await client.nodeClient(node)) as Client;
  };
  return {
    ...basics(client),
    clustered: true,
    primaries: () => client.masters.map((master) => master.address),
    primaryOf: (key) => client.slots[slotOf(key)]?.master.address ?? "",
    send: (command, key, asBytes) => client.sendCommand(key, false, command, mapping(asBytes)),
    sendTo: async (primary, command) => (await nodeAt(primary)).sendCommand(command, AS_TEXT),
    connect: async (primary) => connect(await nodeAt(primary)),
    rediscover: async (healthy) => client._slots.rediscover((await nodeAt(healthy)) as never),
  };
}
