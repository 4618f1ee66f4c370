// node-redis takes its primary from SENTINEL MASTER, which names the old one until every replica has moved. That can
// take minutes, in which it reads old values or none. GET-MASTER-ADDR-BY-NAME changes at the promotion.
import type { RedisClientType as Client, RedisSentinelOptions, RedisSentinelType } from "redis";
import { ignore, within } from "../time.js";
import { onePrimary, type Driver } from "./driver.js";
import { basics, mapping, open } from "./node-redis.js";

type Address = { host: string; port: number };

/** It keeps its options private, but hands them to the constructor of a duplicate. */
const optionsOf = (sentinel: RedisSentinelType): RedisSentinelOptions =>
  Object.create(Object.create(sentinel, { constructor: { value: Object } })).duplicate();

export function nodeRedisSentinel(sentinel: RedisSentinelType, timeout: number): Driver {
  const { name, sentinelRootNodes, sentinelClientOptions, nodeClientOptions, RESP, nodeAddressMap } =
    optionsOf(sentinel);
  const mapped = (node: Address) => {
    const address = `${node.host}:${node.port}`;
    return (typeof nodeAddressMap === "function" ? nodeAddressMap(address) : nodeAddressMap?.[address]) ?? node;
  };
  // Its class for one node is taken early, since it gives out no node while its primary is gone.
  let Node: new (options: object) => Client;
  const learnClass = () => sentinel._execute(false, async (node) => (Node = node.constructor as typeof Node));
  if (sentinel.isReady) learnClass().catch(ignore);
  else sentinel.once("ready", () => learnClass().catch(ignore));
  const openAt = (node: Address, options: { socket?: object } = nodeClientOptions ?? {}) =>
    open((own) => new Node(own), { RESP, ...options, socket: { ...options.socket, ...node } });

  const findPrimary = async (): Promise<Address> => {
    if (!Node) await learnClass();
    // Its own Sentinel comes first, since another may know less than the client does.
    for (const node of [sentinel.getSentinelNode() ?? [], ...sentinelRootNodes.map(mapped)].flat()) {
      const asked = openAt(node, sentinelClientOptions ?? {});
      const reply = asked.opened.then(() => asked.send(["sentinel", "get-master-addr-by-name", name]));
      const address = await within(timeout, reply, () => new Error("no reply"), false).catch(ignore);
      asked.close();
      if (Array.isArray(address)) return mapped({ host: address[0], port: Number(address[1]) });
    }
    const known = detour?.to ?? sentinel.getMasterNode();
    if (!known) throw new Error("no Sentinel names a primary");
    return known;
  };

  /** Guard's commands go this way until the client has followed. */
  let detour: { to: Address; by?: ReturnType<typeof open> } | undefined;
  const close = () => (detour = void detour?.by?.close());
  const send: Driver["send"] = async (command, _, asBytes) => {
    const followed = detour && sentinel.getMasterNode();
    if (!sentinel.isOpen || (followed?.host === detour?.to.host && followed?.port === detour?.to.port)) close();
    if (!detour) return sentinel.sendCommand(false, command, mapping(asBytes));
    if (!detour.by?.isOpen()) (detour.by = openAt(detour.to)).opened.catch(ignore);
    return detour.by.send(command, asBytes);
  };
  return {
    ...basics(sentinel),
    ...onePrimary(send),
    missesFailovers: true,
    connect: async () => openAt(await findPrimary()),
    rediscover: async () => {
      const to = await findPrimary();
      close();
      detour = { to };
    },
    close,
  };
}
