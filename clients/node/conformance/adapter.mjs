// The conformance adapter. Its argument names the driver's package: ioredis or redis.
import { AsyncLocalStorage } from "node:async_hooks";
import { EventEmitter, on } from "node:events";
import { createInterface } from "node:readline";
import { Guard, Tagged, Unavailable } from "redis-guard";
import { connect } from "../test/clients.mjs";

const PREFIX = "items:";
const PENDING_KEYS = 1000;
const [clients, cancels, context, loaders] = [new Map(), new Map(), new AsyncLocalStorage(), new EventEmitter()];
let loads = 0;

class Thrown extends Error {}
const say = (line) => process.stdout.write(`${JSON.stringify(line)}\n`);

async function open(request) {
  const { topology, service, username, password, database, timeout_ms: timeout } = request;
  const nodes = request.nodes.map((node) => ({ host: node.split(":")[0], port: Number(node.split(":")[1]) }));
  const settings = { topology, nodes, service, username, password, database, timeout, keyPrefix: PREFIX };
  const { client, close } = await connect(process.argv[2], settings);
  const guard = new Guard(client, {
    timeout,
    wait: request.wait_ms,
    loadTimeout: request.load_timeout_ms,
    outageLoads: request.outage_loads,
    ttl: request.ttl_ms,
    stale: request.stale_ms,
    hold: request.hold_ms,
    lag: request.lag_ms,
    pendingKeys: PENDING_KEYS,
    isFailure: (error) => error?.message !== "answer",
    onError: () => {},
  });
  clients.set(request.client, { guard, close });
  return PREFIX;
}

async function load(call, keys, signal) {
  const id = ++loads;
  const lines = on(loaders, id, { signal });
  say({ load: id, call, keys, context: context.getStore() ?? null });
  for await (const [line] of lines) {
    if (line.op) await serve(line);
    else if (line.throw) throw line.throw === "panic" ? null : new Thrown(line.throw);
    else return new Map(keys.map((key) => [key, new Tagged(line.rows[key] ?? undefined, line.tags?.[key] ?? [])]));
  }
}

async function call(request, signal) {
  const { id, key, keys } = request;
  const { guard, close } = clients.get(request.client) ?? {};
  const operations = {
    open: () => open(request),
    close: () => void (clients.delete(request.client), close?.()),
    get: () => guard.getOrLoad(key, async (signal) => (await load(id, [key], signal)).get(key), { signal }),
    get_many: async () =>
      Object.fromEntries(await guard.getOrLoadMany(keys, String, (ids, signal) => load(id, ids, signal), { signal })),
    invalidate: () => guard.invalidate(keys),
    purge: () => guard.purge({ tags: request.tags }),
    clear: () => guard.purge({ prefix: "" }),
    cancel: () => cancels.get(request.call)?.abort(),
  };
  return operations[request.op]();
}

async function serve(request) {
  const { id, deadline_ms: deadline } = request;
  const cancel = new AbortController();
  cancels.set(id, cancel);
  if (deadline) setTimeout(() => cancel.abort(), deadline);
  try {
    say({ id, result: (await context.run(request.context, call, request, cancel.signal)) ?? null });
  } catch (error) {
    if (error === null || error instanceof Thrown) say({ id, error: "thrown" });
    else if (error instanceof Unavailable) say({ id, error: "unavailable", reason: error.reason });
    else say({ id, error: error === cancel.signal.reason ? "cancelled" : "other", message: String(error) });
  }
  cancels.delete(id);
}

loaders.setMaxListeners(0);
say({ features: ["cancel", "context"], pending_keys: PENDING_KEYS });
for await (const text of createInterface({ input: process.stdin })) {
  const line = JSON.parse(text);
  if (line.load) loaders.emit(line.load, line);
  else void serve(line);
}
process.exit();
