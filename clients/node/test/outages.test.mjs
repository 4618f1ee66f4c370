import assert from "node:assert/strict";
import { test } from "node:test";
import { Unavailable } from "redis-guard";
import { startServer, until, unused } from "./server.mjs";

async function openInOutage(t, options) {
  const server = await startServer(t);
  const opened = await server.open({ timeout: 200, ...options });
  await server.kill();
  await opened.guard.getOrLoad("first", () => 1);
  return opened;
}

test("each depth of nested loaders has a cap of its own", async (t) => {
  const { guard } = await openInOutage(t, { outageLoads: 1 });
  const nested = (depth) =>
    guard.getOrLoad(`k${depth}`, async () => {
      if (depth < 20) return nested(depth + 1);
      return "deepest";
    });
  assert.equal(await nested(0), "deepest");

  await guard.getOrLoad("page", async () => {
    let isRefused = false;
    const part = guard.getOrLoad("part", () => until(() => isRefused));
    await assert.rejects(guard.getOrLoad("another part", unused), new Unavailable("outage"));
    isRefused = true;
    await part;
  });
});

test("a value that cannot be shared is loaded under the cap", async (t) => {
  const { guard } = await openInOutage(t, { outageLoads: 3 });
  let [loads, refusals] = [0, 0];
  const loader = async () => {
    // The first two are the rounds that the others would have shared.
    if (++loads > 2) await until(() => loads + refusals === 20);
    return { save() {} };
  };
  await Promise.all(Array.from({ length: 20 }, () => guard.getOrLoad("k", loader).catch(() => refusals++)));
  assert.deepEqual([loads, refusals], [5, 15]);
});

test("an outage is not reported for every call", async (t) => {
  const { guard, errors } = await openInOutage(t);
  assert.notDeepEqual(errors, []);
  errors.length = 0;
  for (let n = 0; n < 100; n++) await guard.getOrLoad(`k${n}`, () => n);
  assert.ok(errors.length <= 1, errors.join());
});
