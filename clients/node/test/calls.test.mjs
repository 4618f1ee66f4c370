import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { getEventListeners } from "node:events";
import { createRequire } from "node:module";
import { test } from "node:test";
import { promisify } from "node:util";
import { RESP_TYPES } from "redis";
import { createSentinel } from "redis5";
import { Guard, InvalidationPending, Tagged, Unavailable } from "redis-guard";
import { startServer, until, unused } from "./server.mjs";

const never = () => new Promise(() => {});

for (const driver of ["ioredis", "redis", "ioredis5"]) {
  test(`on ${driver}, keyPrefix is on every key, tag and prefix`, async (t) => {
    const server = await startServer(t);
    const { guard } = await server.open({ driver, keyPrefix: "shop:" });
    const keys = ["a", "b", "c", "list:1", "page"];
    await guard.getOrLoadMany(keys, String, (ids) => new Map(ids.map((id) => [id, new Tagged(1, [id])])));
    assert.equal(await server.admin.exists(keys.map((key) => `shop:${key}`)), 5);
    await guard.invalidate("a", ["b", "c"]);
    await guard.purge({ prefix: "list:" });
    await server.admin.call("GUARD.PURGE", "TAGS", 1, "shop:page");
    assert.equal((await guard.getOrLoadMany(keys, String, () => new Map())).size, 0);
  });
}

for (const driver of ["ioredis", "redis", "ioredis5", "redis5"]) {
  test(`on ${driver}, the offline queue holds up no call`, async (t) => {
    const server = await startServer(t);
    const { guard } = await server.open({ driver, timeout: 200 });
    await server.kill();
    assert.equal(await guard.getOrLoad("k", () => "loaded"), "loaded");
    await assert.rejects(guard.invalidate("k"), InvalidationPending);
    await assert.rejects(guard.flush({ signal: AbortSignal.timeout(10) }), { name: "TimeoutError" });
  });

  test(`on ${driver}, the process ends once the application closes its client`, async (t) => {
    const server = await startServer(t);
    const program = `
      import { Guard } from "redis-guard";
      import { connect } from "./test/clients.mjs";
      const { client, close } = await connect("${driver}", { topology: "standalone", nodes: [{ path: "${server.path}" }] });
      const guard = new Guard(client, { timeout: "1h", wait: "1h", loadTimeout: "1h" });
      console.log(await guard.getOrLoad("k", () => "loaded"));
      close();`;
    const [, token] = await server.admin.call("GUARD.GET", "k", "HOLD", "1h");
    const child = promisify(execFile)(process.execPath, ["--input-type=module", "-e", program], { timeout: 60_000 });
    await until(async () => (await server.count("guard_listeners")) === 1);
    await server.admin.call("GUARD.RELEASE", "k", token);
    assert.deepEqual({ ...(await child) }, { stdout: "loaded\n", stderr: "" });
  });

  test(`on ${driver}, a server without the module gets advice`, async (t) => {
    const { guard } = await (await startServer(t, { module: null })).open({ driver });
    for (const call of [
      () => guard.getOrLoad("k", unused),
      () => guard.invalidate("k"),
      () => guard.purge({ prefix: "" }),
    ]) {
      await assert.rejects(call, /lacks the Guard module.*loadmodule/);
    }
  });
}

test("the application's type mapping does not reach Guard", async (t) => {
  const { client } = await (await startServer(t)).open({ driver: "redis" });
  const guard = new Guard(client.withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer }), { timeout: "30s" });
  assert.deepEqual([await guard.getOrLoad("k", () => "é"), await guard.getOrLoad("k", unused)], ["é", "é"]);
});

test("import and require give the same classes", () => {
  assert.equal(createRequire(import.meta.url)("redis-guard").Tagged, Tagged);
});

test("an abort reaches the loader, and another caller loads", async (t) => {
  const server = await startServer(t);
  const { guard } = await server.open();
  const [controller, reason] = [new AbortController(), new Error("the request has gone")];
  let given;
  const holder = guard.getOrLoad("k", (signal) => never((given = signal)), { signal: controller.signal });
  const waiters = Array.from({ length: 20 }, () => guard.getOrLoad("k", () => "theirs"));
  await until(async () => (await server.count("guard_waiters")) === 20);
  controller.abort(reason);
  await assert.rejects(holder, reason);
  assert.deepEqual(await Promise.all(waiters), Array(20).fill("theirs"));
  assert.equal(given.reason, reason);
  await assert.rejects(guard.getOrLoad("other", unused, { signal: controller.signal }), reason);
});

test("a loader gets its signal however it takes it", async (t) => {
  const { guard } = await (await startServer(t)).open();
  const isSignal = (it) => it instanceof AbortSignal;
  const loaders = [
    (...args) => isSignal(args[0]),
    async (signal = () => {}) => isSignal(signal),
    isSignal.bind(null),
    function () {
      return isSignal(arguments[0]);
    },
  ];
  for (const [n, loader] of loaders.entries()) assert.equal(await guard.getOrLoad(`k${n}`, loader), true, `${loader}`);
});

test("ids that have one key cause one load, and do not wait for it", async (t) => {
  const { guard } = await (await startServer(t)).open({ wait: 0 });
  await guard.getOrLoad("1", () => "hit");
  const loader = t.mock.fn((ids) => new Map(ids.map((id) => [id, "loaded"])));
  const expected = new Map([7, "7", 1, "1"].map((id) => [id, Number(id) === 1 ? "hit" : "loaded"]));
  assert.deepEqual([...(await guard.getOrLoadMany([7, "7", 1, 7, "1"], String, loader))], [...expected]);
  assert.deepEqual(
    loader.mock.calls.map((call) => call.arguments[0].length),
    [1],
  );
});

test("many calls add one listener to the signal that they share", async (t) => {
  const { guard } = await (await startServer(t)).open();
  const { signal } = new AbortController();
  await Promise.all(Array.from({ length: 50 }, (_, n) => guard.getOrLoad(`k${n}`, () => n, { signal })));
  assert.equal(getEventListeners(signal, "abort").length, 1);
});

// On node-redis, since ioredis keeps its replies that long by itself.
test("the values of past hits do not wait for a full collection", async (t) => {
  const server = await startServer(t);
  const program = `
    import { Guard } from "redis-guard";
    import { connect } from "./test/clients.mjs";
    const { client, close } = await connect("redis", { topology: "standalone", nodes: [{ path: "${server.path}" }] });
    const [guard, { signal }] = [new Guard(client, { timeout: "30s" }), new AbortController()];
    const read = () => guard.getOrLoad("k", () => "v".repeat(10_000), { signal });
    await read();
    gc();
    gc();
    const before = process.memoryUsage().heapUsed;
    for (let round = 0; round < 100; round++) {
      await Promise.all(Array.from({ length: 30 }, read));
      gc({ type: "minor" });
    }
    console.log(process.memoryUsage().heapUsed - before);
    close();`;
  // Neither the optimizer nor a collection of V8's own choosing may decide the outcome.
  const heap = ["--min-semi-space-size=16", "--initial-old-space-size=256"];
  const flags = ["--expose-gc", "--no-opt", ...heap, "--input-type=module"];
  const { stdout } = await promisify(execFile)(process.execPath, [...flags, "-e", program], { timeout: 60_000 });
  assert.ok(parseInt(stdout) < 10e6, `of 30 MB, ${parseInt(stdout)} bytes were kept`);
});

test("a loader that outlasts its timeout is given up", async (t) => {
  const { guard } = await (await startServer(t)).open();
  await assert.rejects(guard.getOrLoad("k", never, { loadTimeout: 20 }), new Unavailable("timeout"));
});

test("a loader that reads its own key is told so", async (t) => {
  const { guard } = await (await startServer(t)).open();
  await assert.rejects(
    guard.getOrLoad("k", () => guard.getOrLoad("k", unused)),
    /would wait for itself/,
  );
});

test("a batch finds a row whose id comes back as another type", async (t) => {
  const { guard } = await (await startServer(t)).open();
  const rows = await guard.getOrLoadMany(
    [8, 7],
    (id) => `user:${id}`,
    () => new Map([["7", "Ada"]]),
  );
  assert.deepEqual([...rows], [[7, "Ada"]]);
});

test("a call's options beat the Guard's, and its tags add to them", async (t) => {
  const server = await startServer(t);
  await server.admin.call("GUARD.POLICY", "SET", "", "JITTER", "0");
  const { guard } = await server.open({ ttl: "1h", nullTtl: "2h", tags: ["all"] });
  await guard.getOrLoad("k", () => new Tagged(1, ["row"]), { ttl: "3h", stale: 3_600_000, tags: ["call"] });
  await guard.getOrLoad("absent", () => undefined);
  const hours = async (key) => Math.round((await server.admin.pttl(key)) / 3_600_000);
  assert.deepEqual([await hours("k"), await hours("absent")], [4, 2]);
  assert.equal((await server.admin.call("GUARD.EXPLAIN", "k")).at(-1), 3);
  await guard.purge({ tags: ["all"], soft: true });
  assert.equal((await server.admin.call("GUARD.PEEK", "k"))[0], "stale");
  assert.equal(await guard.getOrLoad("k", never), 1);
});

test("bad input is named, and changes nothing", async (t) => {
  const server = await startServer(t);
  const { guard, client } = await server.open();
  for (const [message, call] of [
    [/^client must be .* ioredis 5/, () => new Guard({ password: "secret" })],
    [/createSentinel of redis 6/, () => new Guard(createSentinel({ name: "main", sentinelRootNodes: [] }))],
    [/^outageLoads must/, () => new Guard(client, { outageLoads: -1 })],
    [/^classes must/, () => new Guard(client, { classes: [Date] })],
    [/^a key must/, () => guard.getOrLoad(7, unused)],
    [/^loader must/, () => guard.getOrLoad("k", Promise.resolve(1))],
    [/^ttl must/, () => guard.getOrLoad("k", unused, { ttl: "10 minutes" })],
    [/^ttl must/, () => guard.cached("k", unused, { ttl: 0 })],
    [/^an option must .* not 'tll'/, () => guard.getOrLoad("k", unused, { tll: 1 })],
    [/^options must/, () => guard.getOrLoad("k", unused, 600)],
    [/^signal must/, () => guard.getOrLoad("k", unused, { signal: new AbortController() })],
    [/^tags must/, () => guard.purge({ tags: "product:7" })],
    [/^a purge must/, () => guard.purge({ tag: ["product:7"] })],
    [/^a key must/, () => guard.invalidate("a", undefined)],
    [/^ids must/, () => guard.getOrLoadMany("abc", String, unused)],
  ]) {
    await assert.rejects(async () => call(), { name: "TypeError", message });
  }
  assert.doesNotMatch(await server.admin.info("commandstats"), /guard\./);
  await assert.rejects(
    guard.getOrLoadMany([1], String, () => [{ id: 1 }]),
    /must return a Map from id to row, not an instance of Array$/,
  );
});

test("the hook hears of each outcome, and its faults reach no caller", async (t) => {
  const events = [];
  const onEvent = async ({ type, key }) => unused(events.push(`${type} ${key}`));
  const { guard, errors } = await (await startServer(t)).open({ onEvent });
  for (const key of ["k", "k", "absent", "absent"]) await guard.getOrLoad(key, () => (key === "k" ? 1 : undefined));
  await assert.rejects(guard.getOrLoad("broken", unused));
  assert.deepEqual(events, ["load k", "hit k", "load absent", "null absent", "failure broken"]);
  assert.match(errors[0], /^onEvent threw/);
});

test("a stall of the event loop is no outage", async (t) => {
  const { guard, errors } = await (await startServer(t)).open({ timeout: "2s" });
  await guard.getOrLoad("k", () => 1);
  const hit = guard.getOrLoad("k", unused);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3000);
  assert.deepEqual([await hit, errors], [1, []]);
});

test("a first term that is told after an invalidation's reply is no failover", async (t) => {
  const server = await startServer(t);
  const { client } = await server.open({ driver: "redis" });
  let tell;
  const told = new Promise((resolve) => (tell = resolve));
  const sendCommand = (command, options) =>
    client.sendCommand(command, options).finally(() => command[0] === "guard.listen" && told);
  const guard = new Guard(Object.create(client, { sendCommand: { value: sendCommand } }), { timeout: "30s" });
  await guard.invalidate("k");
  tell();
  await guard.getOrLoad("k", () => 1);
  await guard.flush();
  assert.match(await server.admin.info("commandstats"), /guard.del:calls=1,/i);
});
