// node example.mjs redis://127.0.0.1:6379
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { Guard, Tagged } from "redis-guard";

const redis = new Redis(process.argv[2], { keyPrefix: "example:" });
const guard = new Guard(redis);

const table = new Map([[7, { id: 7, name: "Lamp", cents: 1999n, added: new Date("2024-05-01") }]]);
let queries = 0;
async function query(id) {
  queries++;
  await sleep(100);
  return structuredClone(table.get(id)); // undefined is "no such row", which is cached too
}

const product = guard.cached("product", query, { ttl: "10m" });
const frontPage = () => guard.getOrLoad("front", async () => new Tagged([await product(7)], ["product:7"]));

await guard.purge({ prefix: "" });
await Promise.all(Array.from({ length: 1000 }, frontPage));
console.log(`1000 callers, ${queries} query`);

table.get(7).cents = 1499n; // after the commit: first the row's own key, then all that shows it
await product.invalidate(7);
await guard.purge({ tags: ["product:7"] });
console.log(await frontPage());

await redis.quit();
