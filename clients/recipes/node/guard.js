// Get or load through Guard, on ioredis.
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "ioredis";

/** @typedef {import("ioredis").Redis | import("ioredis").Cluster} Cache */
/** @typedef {() => Promise<string | null>} Loader Resolves to null for no such row. */

/** No value, and no lease to load one. The message is the server's reason. */
export class Unavailable extends Error {}

/** @type {(cache: Cache, key: string, load: Loader, timeoutMs?: number) => Promise<string | null>} */
export const getOrLoad = async (cache, key, load, timeoutMs = 15_000) => {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    // No WAIT: every caller shares one connection, and would wait too.
    const [status, first, second] = await send(cache, "GUARD.GET", key, "BIND");
    if (status === "null") return null;
    if (status === "lease") return fill(cache, key, first, load);
    if (status === "refresh") fill(cache, key, second, load).catch(console.error);
    if (status !== "retry") return first;
    const passing = second === "loading" || second === "limit";
    if (!passing || performance.now() > deadline) throw new Unavailable(second);
    await sleep(Number(first));
  }
};

/** @type {(cache: Cache, key: string, token: string, load: Loader) => Promise<string | null>} */
const fill = async (cache, key, token, load) => {
  // A refused fill (OOM) must not cost the caller the row that it has loaded.
  try {
    const value = await load();
    if (value === null) await send(cache, "GUARD.SETNULL", key, "LEASE", token).catch(console.error);
    else await send(cache, "GUARD.SETJ", key, value, "LEASE", token).catch(console.error);
    return value;
  } catch (error) {
    await send(cache, "GUARD.FAIL", key, token).catch(console.error);
    throw error;
  }
};

/** @type {(cache: Cache, name: string, key: string, ...args: string[]) => Promise<string[]>} */
export const send = (cache, name, key, ...args) => {
  // ioredis cannot find a module command's key, which keyPrefix and Cluster need.
  const keys = [(cache.options.keyPrefix ?? "") + key];
  const command = new Command(name, [...keys, ...args], { replyEncoding: "utf8" });
  cache.sendCommand(Object.assign(command, { keys }));
  return command.promise;
};
