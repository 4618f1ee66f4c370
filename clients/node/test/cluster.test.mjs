// What the conformance suite does not arrange in a Cluster.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { Cluster } from "ioredis";
import { createCluster } from "redis";
import { Guard } from "redis-guard";
import { startServer, until } from "./server.mjs";

const host = "127.0.0.1";

async function freePorts(count) {
  const holders = Array.from({ length: count }, () => createServer().listen(0, host));
  await Promise.all(holders.map((holder) => once(holder, "listening")));
  const ports = holders.map((holder) => holder.address().port);
  await Promise.all(holders.map((holder) => once(holder.close(), "close")));
  return ports;
}

async function clusterOfOne(t) {
  const [port, bus] = await freePorts(2);
  const settings = `--bind ${host} --port ${port} --cluster-enabled yes --cluster-port ${bus} --cluster-announce-ip ${host}`;
  const server = await startServer(t, { settings: settings.split(" ") });
  await server.admin.call("cluster", "addslotsrange", 0, 16383);
  await until(async () => (await server.admin.cluster("info")).includes("cluster_state:ok"));
  return { ...server, port };
}

const stillConnecting = {
  ioredis(port) {
    const client = new Cluster([{ host, port }]);
    return { client, close: () => client.disconnect() };
  },
  redis(port) {
    const client = createCluster({ rootNodes: [{ socket: { host, port } }] });
    void client.connect();
    return { client, close: () => client.destroy() };
  },
};

for (const [driver, open] of Object.entries(stillConnecting)) {
  test(`${driver}: the primary that a connecting client finds is no successor`, async (t) => {
    const server = await clusterOfOne(t);
    const { client, close } = open(server.port);
    client.on("error", () => {});
    t.after(close);
    const guard = new Guard(client, { timeout: "30s" });
    await Promise.all([guard.invalidate("a"), guard.invalidate("b")]);
    await until(async () => (await server.count("cmdstat_guard.listen:calls").catch(() => 0)) >= 3);
    assert.equal(await server.count("cmdstat_guard.del:calls"), 2);
  });
}
