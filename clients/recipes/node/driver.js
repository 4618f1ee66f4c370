// Runs the recipe for the tests; tests/conftest.py describes the protocol.
import { createInterface } from "node:readline";
import { Redis } from "ioredis";
import { getOrLoad, Unavailable } from "./guard.js";

const [port, origin, keyPrefix] = process.argv.slice(2);
const cache = new Redis({ host: "127.0.0.1", port: Number(port), keyPrefix });

class OriginError extends Error {}

/** @param {string} key */
async function read(key) {
  const load = async () => {
    const response = await fetch(`${origin}/${key}`);
    if (!response.ok) throw new OriginError();
    return (await response.text()) || null;
  };
  try {
    const value = await getOrLoad(cache, key, load, 60_000);
    return value === null ? "null" : `value ${Buffer.from(value).toString("hex")}`;
  } catch (error) {
    if (error instanceof Unavailable) return "unavailable";
    if (error instanceof OriginError) return "failed";
    throw error;
  }
}

createInterface({ input: process.stdin }).on("line", async (key) => console.log(key, await read(key)));
