import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { inspect } from "node:util";
import Decimal from "decimal.js";
import { Guard, Tagged } from "redis-guard";
import { startServer, until, unused } from "./server.mjs";

class Rule {
  constructor(amount) {
    this.amount = amount;
  }
}
class PercentRule extends Rule {}
const decimal = { class: Decimal, encode: (it) => it.toJSON(), decode: (text) => new Decimal(text) };
const classes = { Rule, PercentRule, Decimal: decimal };

const order = { lines: [] };
order.lines.push({ order });

const FAITHFUL = {
  row: { id: 7, name: "Zoë", tags: ["a", { deep: [null, true, 1.5e300] }] },
  empty: [[], {}, "", 0, false],
  "empty array": [],
  "empty string": "",
  null: null,
  "text like other types": ["~", "!", '~["bigint","1"]', "null", ["bigint", "1"]],
  "text like a status": "lease",
  "array like a node": [["undefined"], undefined],
  date: { at: new Date("2024-05-01T00:00:00.001+08:00") },
  "rows with dates": [{ at: new Date(0), lines: [{ at: new Date(1), n: 1 }], note: null }, [new Date(2)]],
  bigint: -(2n ** 100n),
  numbers: [NaN, -0, Infinity, -Infinity, 5e-324],
  "undefined fields": { a: undefined, b: [undefined] },
  buffer: Buffer.from([0, 255, 193]),
  "typed arrays": [new Uint8Array([1, 2, 3]).subarray(1), new Float64Array([NaN, -0]), new BigInt64Array([-1n])],
  "array buffer": [new Uint8Array([9]).buffer, new DataView(new ArrayBuffer(2))],
  map: new Map([[{ id: 1 }, new Set([1n, "1", 1, new Date(0)])]]),
  "regexp and url": [/a.b/giu, new URL("https://example.com/a?b#c")],
  "__proto__ in JSON": JSON.parse('{"__proto__": {"admin": true}, "constructor": 1}'),
  "__proto__ beside a date": Object.assign(JSON.parse('{"__proto__": {"admin": true}}'), { at: new Date(0) }),
  "no prototype": Object.assign(Object.create(null), { id: 1 }),
  "lone surrogates": { "\ud800": "a\udfff\ufffd" },
  "sparse array": Object.assign(new Array(3), { 1: "b", count: 1 }),
  "a hole and a property": Object.assign(new Array(2), { 0: "a", count: 1 }),
  cycle: order,
  subclass: { rule: new PercentRule(new Decimal("0.1000000000000000000001")), plain: new Rule(-0) },
};

for (const driver of ["ioredis", "redis", "ioredis5", "redis5"]) {
  test(`on ${driver}, a hit equals its load`, async (t) => {
    const server = await startServer(t);
    const [one, other] = [await server.open({ driver, classes }), await server.open({ driver, classes })];
    for (const [key, value] of Object.entries({ ...FAITHFUL, "no such row": undefined })) {
      assert.equal(await one.guard.getOrLoad(key, () => value), value);
      assert.deepEqual(one.errors, []);
      assert.deepEqual(await other.guard.getOrLoad(key, unused), value, key);
    }
    const rows = await other.guard.getOrLoadMany([...Object.keys(FAITHFUL), "no such row"], String, unused);
    assert.deepEqual([...rows], Object.entries(FAITHFUL));
    assert.equal({}.admin, undefined);
  });
}

test("a value that cannot be stored faithfully reaches its caller, uncached, and is reported", async (t) => {
  const server = await startServer(t);
  const { guard, errors } = await server.open({ classes });
  const looped = new Map();
  const values = [
    new (class Unlisted extends Rule {})(1),
    { save() {} },
    [Symbol("s")],
    { [Symbol("s")]: 1 },
    Object.defineProperty({}, "hidden", { value: 1 }),
    Object.assign(new Date(0), { zone: "UTC" }),
    [new Date(0), Object.assign(new Date(0), { [Symbol("s")]: 1 })],
    Object.assign([1], { [Symbol("s")]: 1 }),
    Object.create(Array.prototype),
    Object.assign(new Map(), { note: 1 }),
    new Error("a value"),
    { pending: Promise.resolve() },
    looped.set("self", looped),
  ];
  for (const [n, value] of values.entries()) {
    assert.equal(await guard.getOrLoad(`k${n}`, () => value), value);
    assert.match(errors[n], /^a value cannot be cached/);
    assert.equal(await guard.getOrLoad(`k${n}`, () => "again"), "again");
  }
});

const tags = (length) => Array.from({ length }, (_, n) => `t${n}`);
for (const [fault, key, row, report] of [
  ["a class that is not listed", "k", new Rule(1), /is not listed/],
  ["over 1,000 tags", "k", new Tagged(1, tags(1001)), /1000/],
  ["over 2 MiB of tags times key length", "k".repeat(3000), new Tagged(1, tags(900)), /too many tags/],
]) {
  test(`a value with ${fault} is not cached, and its waiters all load at once`, async (t) => {
    const server = await startServer(t);
    const { guard, errors } = await server.open({ wait: "1m" });
    let loads = 0;
    const loader = async () => {
      await until(++loads === 1 ? async () => (await server.count("guard_waiters")) === 49 : () => loads === 50);
      return row;
    };
    const values = await Promise.all(Array.from({ length: 50 }, () => guard.getOrLoad(key, loader)));
    assert.deepEqual(values, Array(50).fill(row.value ?? row));
    assert.match(errors[0], report);
    assert.equal(await guard.getOrLoad(key, () => "again"), "again");
  });
}

test("an entry of another version of a class is reloaded", async (t) => {
  const server = await startServer(t);
  class Newer {
    amount = 1;
    currency = "EUR";
  }
  const [old, newer] = [await server.open({ classes }), await server.open({ classes: { Rule: Newer } })];
  await old.guard.getOrLoad("k", () => new Rule(1));
  assert.deepEqual(await newer.guard.getOrLoad("k", () => new Newer()), new Newer());
  assert.deepEqual(await newer.guard.getOrLoad("k", unused), new Newer());
});

test("an entry builds no class outside the list, and calls no setter", async (t) => {
  const server = await startServer(t);
  class Account {
    set role(_) {
      assert.fail("a setter ran");
    }
  }
  const { guard } = await server.open({ classes: { Account: { class: Account, version: 1 } } });
  for (const name of ["Function", ".Rule", "constructor", "__proto__"]) {
    await server.admin.call("GUARD.SETJ", "k", `~${JSON.stringify([name, "process.exit(1)"])}`);
    assert.equal(await guard.getOrLoad("k", () => "reloaded"), "reloaded");
  }
  await server.admin.call("GUARD.SETJ", "k", '~[".Account",{"role":"admin","__proto__":{"x":1}},1]');
  assert.equal(Object.getPrototypeOf(await guard.getOrLoad("k", unused)), Account.prototype);
});

test("a class with state outside its fields cannot be listed by itself", async (t) => {
  const { client } = await (await startServer(t)).open();
  class Secret {
    #pin = 1;
    pin = () => this.#pin;
  }
  for (const Class of [Secret, class extends Secret {}, class extends Map {}]) {
    assert.throws(() => new Guard(client, { classes: { Class } }), /classes.Class has state outside its fields/);
  }
});

test("storing a value does not change it", async (t) => {
  const { guard } = await (await startServer(t)).open();
  const make = () => ({ at: new Date(0), lines: [{ n: 1n }] });
  assert.deepEqual(await guard.getOrLoad("k", make), make());
});

test("callers never share an object", async (t) => {
  const { guard } = await (await startServer(t)).open();
  const mutate = async () => (await guard.getOrLoad("k", async () => [])).push("mine");
  assert.deepEqual(await Promise.all(Array.from({ length: 20 }, mutate)), Array(20).fill(1));
});

test("arguments that differ never share a key", async (t) => {
  const { guard } = await (await startServer(t)).open({ classes });
  const echo = guard.cached("echo", (...args) => args);
  const singles = [
    7,
    "7",
    7n,
    "7n",
    [7],
    '"7"',
    0,
    -0,
    NaN,
    "NaN",
    null,
    "null",
    true,
    "true",
    "",
    "a:b",
    ["a", "b"],
    1e21,
  ];
  singles.push("1e+21", {}, { a: undefined }, new Map(), new Date(0), new Date(0).toJSON(), "\ud800", "\ufffd", "é");
  singles.push(new Rule(1), new PercentRule(1), { amount: 1 }, Buffer.from("a"), "a");
  const calls = [[], ["a", "b"], ["a:", "b"], ["a", ":b"], [undefined, 1], [null, 1], ...singles.map((it) => [it])];
  assert.equal(new Set(calls.map((args) => echo.key(...args))).size, calls.length);
  for (const args of [...calls, ...calls]) assert.deepEqual(await echo(...args), args);
  assert.deepEqual([echo.key(7, "ada@example.com"), echo.key(7, undefined)], ["echo:7:ada@example.com", "echo:7"]);
  await assert.rejects(echo(unused), /the arguments of "echo" make no key: it holds a function/);
});

test("an integer is invalidated in whichever type it was read", async (t) => {
  const { guard } = await (await startServer(t)).open();
  let version = 0;
  const line = guard.cached("line", (...args) => [version, ...args]);
  const types = [7, "7", 7n];
  assert.deepEqual(
    types.map((id) => line.key(id)),
    ["line:7", 'line:"7"', "line:7n"],
  );
  const big = ["9007199254740993", 9007199254740993n];
  const calls = types.flatMap((id) => big.map((other) => [id, "a", other, { a: 1, b: 2 }]));
  const readAll = () => Promise.all(calls.map(async (call) => (await line(...call))[0]));
  await line(8);
  for (const [id, word, other] of calls) {
    await readAll();
    version++;
    await line.invalidate(id, word, other, { b: 2, a: 1 });
    assert.deepEqual(await readAll(), Array(calls.length).fill(version));
  }
  assert.deepEqual(await line(8), [0, 8]);

  for (const call of [[-0], Array.from({ length: 100 }, (_, n) => n)]) {
    await line(...call);
    version++;
    await line.invalidate(...call);
    assert.equal((await line(...call))[0], version);
  }
});

test("a cached function and its invalidate can be given to map", async (t) => {
  const { guard } = await (await startServer(t)).open();
  let price = 0;
  const loaders = [
    (id) => id + price,
    async function named(id) {
      return id + price;
    },
    new Function("read", "return async id => read(id)")((id) => id + price),
  ];
  for (const [n, loader] of loaders.entries()) {
    const product = guard.cached(`product${n}`, loader);
    assert.deepEqual([7, 8].map(product.key), [`product${n}:7`, `product${n}:8`]);
    await assert.rejects(Array.from([7], product)[0], /its loader does not name/);
    await Promise.all([7, 8].map(product));
    price += 10;
    await Promise.all([8, 7].map(product.invalidate));
    assert.deepEqual(await Promise.all([7, 8].map(product)), [7 + price, 8 + price]);
  }
});

test("a loader that can see more arguments than its length keeps them, and refuses those of map", async (t) => {
  const { guard } = await (await startServer(t)).open();
  const optional = (id, page = 1) => [id, page];
  const loaders = [
    optional,
    optional.bind(null),
    new Proxy(optional, {}),
    (...args) => args,
    function (id) {
      return [id, arguments[1]];
    },
  ];
  for (const [n, loader] of loaders.entries()) {
    const posts = guard.cached(`posts${n}`, loader);
    for (const page of [2, 3]) assert.deepEqual(await posts(7, page), [7, page]);
    for (const call of [posts, posts.invalidate]) await assert.rejects([7].map(call)[0], /its loader does not name/);
  }
  const list = guard.cached("list", (category, page = 0, chosen = []) => [category, page, chosen]);
  assert.deepEqual(await list("shoes", 0, ["shoes"]), ["shoes", 0, ["shoes"]]);
});

test("guardctl spells keys as cached does", async (t) => {
  const server = await startServer(t);
  const { guard } = await server.open();
  const gate = ["../conformance/gate-odd-ids", [`unix://${server.path}`, "pair:", "{id}:{id}"]];
  const ids = `${execFileSync(...gate)}`.trimEnd().split("\n");
  const pair = guard.cached("pair", (a, b) => [a, b]);
  for (const args of [...ids.map((id) => [id, id]), [42, "42"], [-42n, -42], [9007199254740993n, "9007199254740993"]]) {
    assert.deepEqual(await pair(...args), args);
  }
  assert.equal(await pair(43, 43), undefined);
});

test("keys with lone surrogates stay apart, and can be invalidated", async (t) => {
  const server = await startServer(t);
  const { guard } = await server.open();
  await guard.getOrLoad("a\ud800", () => "a\ud800");
  const keys = ["a\ud800", "a\ud801", "a\ufffd", ...(await server.admin.keys("*"))];
  for (const key of [...keys, ...keys]) assert.equal(await guard.getOrLoad(key, () => key), key);
  await guard.invalidate("a\ud801");
  assert.equal(await guard.getOrLoad("a\ud801", () => "new"), "new");
});

test("the order of an argument's fields keeps entries apart, but not from being invalidated", async (t) => {
  const { guard } = await (await startServer(t)).open({ keyPrefix: "shop:" });
  let version = 1;
  const spell = (query) => `${version} ${inspect(query)}`;
  const search = guard.cached("search", spell);
  const other = { a: 1, b: 3 };
  for (const [one, reordered] of [
    [
      { a: 1, b: 2 },
      { b: 2, a: 1 },
    ],
    [[{ by: { name: "x,}", at: new Date(0) }, n: 1n }], [{ n: 1n, by: { at: new Date(0), name: "x,}" } }]],
    [new Set([1, 2]), new Set([2, 1])],
  ]) {
    const kept = await search(other);
    assert.deepEqual([await search(one), await search(reordered)], [spell(one), spell(reordered)]);
    version++;
    await search.invalidate(one);
    assert.deepEqual([await search(one), await search(reordered)], [spell(one), spell(reordered)]);
    assert.equal(await search(other), kept);
  }
});

test("a loader gets its arguments as they were at the call", async (t) => {
  const { guard } = await (await startServer(t)).open();
  const rowsOf = guard.cached("rows", ({ tenant }) => `rows of ${tenant}`);
  const query = {};
  const calls = ["a", "b"].map((tenant) => rowsOf(Object.assign(query, { tenant })));
  assert.deepEqual(await Promise.all(calls), ["rows of a", "rows of b"]);
});
