// A real server for each test, on a socket in a temporary directory.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { Guard } from "redis-guard";
import { connect } from "./clients.mjs";

export async function until(holds) {
  for (const deadline = Date.now() + 30_000; !(await holds()); await sleep(10)) {
    if (Date.now() > deadline) throw new Error(`waited in vain for ${holds}`);
  }
}

export async function startServer(t, { module = process.env.GUARD_MODULE, settings = [] } = {}) {
  const directory = mkdtempSync(join(tmpdir(), "guard-node-"));
  const path = join(directory, "socket");
  const config = ["--port", "0", "--unixsocket", path, "--dir", directory, ...(module ? ["--loadmodule", module] : [])];
  const server = spawn(process.env.GUARD_SERVER, [...config, ...settings], { stdio: "ignore" });
  const exited = once(server, "exit");
  const admin = new Redis({ path, retryStrategy: () => 10, maxRetriesPerRequest: 3000 }).on("error", () => {});
  const kill = () => (server.kill("SIGKILL"), exited);
  t.after(async () => {
    admin.disconnect();
    await kill();
    rmSync(directory, { recursive: true });
  });
  await admin.ping();

  const count = async (field) => Number(new RegExp(`${field}[:=](\\d+)`).exec(await admin.info("everything"))[1]);
  /** A Guard on a client of its own. `errors` has what it reported. */
  const open = async ({ driver = "ioredis", keyPrefix, ...options } = {}) => {
    const { client, close } = await connect(driver, { topology: "standalone", nodes: [{ path }], keyPrefix });
    t.after(close);
    const errors = [];
    const guard = new Guard(client, { timeout: "30s", onError: (error) => errors.push(error.message), ...options });
    return { guard, client, errors };
  };
  return { path, admin, kill, count, open };
}

export const unused = () => {
  throw new Error("the loader ran");
};
