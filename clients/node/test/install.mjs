import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { startServer } from "./server.mjs";

const TYPED = `
  import { Redis } from "ioredis";
  import { Guard, Tagged } from "redis-guard";
  const guard = new Guard(new Redis());
  export const name: Promise<string | undefined> = guard.getOrLoad("k", async () => new Tagged("Ada", ["t"]));
  // @ts-expect-error the id is a number
  guard.cached("user", async (id: number) => ({ id })).invalidate("7");
`;

test("a packed package installs elsewhere, runs the example, and has types for ESM and CommonJS", async (t) => {
  const server = await startServer(t);
  const app = mkdtempSync(join(tmpdir(), "guard-app-"));
  t.after(() => rmSync(app, { recursive: true }));
  const run = (program, ...args) => execFileSync(program, args, { cwd: app, encoding: "utf8", timeout: 300_000 });

  writeFileSync(join(app, "package.json"), "{}");
  const archive = run("npm", "pack", "--silent", resolve(".")).trim();
  run("npm", "install", "--no-audit", "--no-fund", "--prefer-offline", `./${archive}`, "ioredis", "@types/node@20");
  copyFileSync("example.mjs", join(app, "example.mjs"));
  assert.match(run(process.execPath, "example.mjs", server.path), /^1000 callers, 1 query\n.*cents: 1499n/s);
  assert.equal(run(process.execPath, "-p", "typeof require('redis-guard').Guard"), "function\n");

  for (const file of ["app.mts", "app.cts"]) writeFileSync(join(app, file), TYPED);
  run(
    resolve("node_modules/.bin/tsc"),
    ..."--noEmit --strict --module nodenext --types node app.mts app.cts".split(" "),
  );
});
