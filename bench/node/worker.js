// The worker for contenders written for Node. bench/src/worker/mod.rs describes its protocol.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { contenders } from "./contenders.js";

const [id, port] = process.argv.slice(2);
const cache = await contenders[id](Number(port));
const now = () => Math.round((performance.timeOrigin + performance.now()) * 1000);

let pool;
async function query(text, ...values) {
  pool ??= new pg.Pool({ connectionString: process.env.GUARD_POSTGRES_URL, max: 10, idleTimeoutMillis: 0 });
  return (await pool.query(text, values)).rows[0].version;
}

const update = (id) => query("UPDATE bench_rows SET version = version + 1 WHERE id = $1 RETURNING version", id);

function originOf(kind, name, source, change) {
  const ttl = kind === "brief" ? 2000 : 600_000;
  const keyOf = (id) => `${kind}::${name}:${String(id).padStart(10, "0")}`;
  const load = (id) => (origin.loads++, source(id));
  const origin = {
    loads: 0,
    read: (id) => cache.read(keyOf(id), ttl, () => load(id)),
    readMany: (ids) => cache.readMany(ids, keyOf, ttl, load),
    async write(id) {
      const version = await change(id);
      await cache.invalidate(keyOf(id));
      return version;
    },
  };
  return origin;
}

async function spin(kind, name, ...figures) {
  const [ids, bytes, batch, callers, time] = figures.map(Number);
  const origin = originOf(kind, name, () => "v".repeat(bytes));
  const start = now();
  let next = 0;
  const nextId = () => next++ % ids;
  const caller = async () => {
    while (now() - start < time) {
      const values =
        batch > 1 ? await origin.readMany(Array.from({ length: batch }, nextId)) : [await origin.read(nextId())];
      if (values.length !== batch || values.some((value) => value.length !== bytes)) throw new Error("a wrong value");
    }
  };
  await Promise.all(Array.from({ length: callers }, caller));
  console.log(`done ${next} ${origin.loads} ${now() - start}`);
}

function plan(kind, name, source, time, _threads, ...calls) {
  const sql = (id) => query("SELECT version FROM bench_rows, pg_sleep($2) WHERE id = $1", id, time / 1e6);
  const clock = async () => {
    console.log("loading");
    await sleep(time / 1000);
    return String(now()).padEnd(source === "bulky" ? 1_000_000 : 0);
  };
  const origin = source === "sql" ? originOf(kind, name, sql, update) : originOf(kind, name, clock, () => "0");
  return { origin, calls: calls.map((call) => call.split(":")) };
}

async function replay({ origin, calls }, start) {
  const outcomes = [];
  for (const [due, kind, id] of calls) {
    const early = start + Number(due) - now();
    if (early > 0) await sleep(early / 1000);
    const began = now();
    const end = (value) => [began, now(), Number(value.slice(0, 20))];
    outcomes.push((kind === "w" ? origin.write(id) : origin.read(id)).then(end, () => end("-1")));
  }
  const ended = await Promise.all(outcomes);
  console.log(`done ${origin.loads} ${ended.map((outcome) => outcome.join(":")).join(" ")}`);
}

console.log("ready");
let planned;
for await (const line of createInterface({ input: process.stdin })) {
  const [order, ...words] = line.split(" ");
  if (order === "spin") await spin(...words);
  if (order === "go") await replay(planned, Number(words[0]) || now());
  if (order === "plan") {
    planned = plan(...words);
    console.log("ready");
  }
}
process.exit();
