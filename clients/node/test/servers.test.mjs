// Races of a Cluster's failover, which real servers show only by chance.
import { test } from "node:test";
import { Servers } from "../dist/servers.js";
import { until } from "./server.mjs";

const never = () => new Promise(() => {});

/** "old" is dead, and "new" has its slots. The driver knows that once `looks` of its searches have ended. */
function failedOver(t, { looks, isSilent }) {
  const owner = () => (looks > 0 ? "old" : "new");
  const driver = {
    clustered: true,
    isClosed: () => false,
    primaries: () => [owner(), "other"],
    primaryOf: (key) => (key === "0" ? owner() : "other"),
    sendTo: async (name, [command]) => {
      if (isSilent(name, command)) await never();
      return command === "cluster" ? [[0, 1, ["new", 1]]] : [name];
    },
    rediscover: async () => looks--,
  };
  const servers = new Servers(driver, 3_600_000, { error() {} });
  t.after(() => servers.stop());
  servers.all();
  return until(() => servers.all()[0].term === "new");
}

test("a search that began before the failover does not hide it", (t) =>
  failedOver(t, { looks: 2, isSilent: (name) => name === "old" }));

test("a survey of the dead primary does not hold up the next", (t) => {
  // Both are late, and the dead one is picked first.
  t.mock.method(Math, "random", () => (surveyed ? 0.9 : 0));
  let surveyed = false;
  const isSilent = (name, command) => {
    surveyed ||= name === "old" && command === "cluster";
    return name === "old" || (name === "other" && command !== "cluster");
  };
  return failedOver(t, { looks: 1, isSilent });
});
