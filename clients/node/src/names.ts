// Keys and tags, as Redis has them.
import { createHash } from "node:crypto";
import type { Codec } from "./codec.js";
import { invalid } from "./options.js";

export const digest = (bytes: Buffer | string) => createHash("sha256").update(bytes).digest("hex");

/** UTF-8 spells all lone surrogates alike, so a key with one gets a digest. So does a key that could pass for such. */
export function fullKey(prefix: string, key: string): string {
  if (typeof key !== "string") invalid("a key", "a string", key);
  if (!/[\ud800-\udfff\ufffd]/.test(key) || !/\p{Surrogate}|\ufffd#/u.test(key)) return prefix + key;
  return `${prefix}${Buffer.from(key)}\ufffd#${digest(Buffer.from(key, "utf16le"))}`;
}

/** Every client shortens a long tag in this way, so that each can purge what another stored. */
export function shortTag(tag: string): string | Buffer {
  if (Buffer.byteLength(tag) <= 256) return tag;
  return Buffer.concat([Buffer.from(tag).subarray(0, 190), Buffer.from(`#${digest(tag)}`)]);
}

const WORD = /^[\p{L}\p{N}_@.+-]+$/u;
const LITERAL = /^(true|false|null|-?\d+(n|(\.\d+)?(e[+-]\d+)?))$/;
const INTEGER = /^(0|-?[1-9]\d{0,80})$/;
const MAX_RETYPED = 4;

const isWord = (arg: unknown): arg is string => typeof arg === "string" && WORD.test(arg) && !LITERAL.test(arg);

/** A word stands for itself, unless another type is spelt so. All else is encoded, and shows where it ends. */
export function keyOfCall(name: string, args: unknown[], codec: Codec): string {
  const spell = (arg: unknown) => (typeof arg === "bigint" ? `${arg}n` : isWord(arg) ? arg : codec.encode(arg, false));
  try {
    return [name, ...args.slice(0, args.findLastIndex((arg) => arg !== undefined) + 1).map(spell)].join(":");
  } catch (cause) {
    throw new TypeError(`the arguments of ${JSON.stringify(name)} make no key: ${(cause as Error).message}`, { cause });
  }
}

/** The same call with its first integers in every type, since an id is a string in a URL and a number in a row. */
export function retyped(args: unknown[]): unknown[][] {
  const isInteger = (arg: unknown) =>
    ["number", "string", "bigint"].includes(typeof arg) && INTEGER.test(`${arg}`) && !Object.is(arg, -0);
  let calls = [args];
  for (const n of [...args.keys()].filter((n) => isInteger(args[n])).slice(0, MAX_RETYPED)) {
    const text = `${args[n]}`;
    const forms = new Set([args[n], text, BigInt(text), ...(`${Number(text)}` === text ? [Number(text)] : [])]);
    calls = calls.flatMap((call) => [...forms].map((form) => call.with(n, form)));
  }
  return calls;
}

/**
 * The order of fields can matter, as in `{ orderBy: { name, age } }`, so each order has a key of its own. They share
 * this tag, by which one is invalidated with the others.
 */
export function orderTags(name: string, key: string): string[] {
  if (!/\{.*,|"(Map|Set)",/s.test(key.slice(name.length))) return [];
  return [
    `${name}:${digest(
      key
        .split(/[,[\]{}]/)
        .sort()
        .join(),
    ).slice(0, 32)}`,
  ];
}

export function* chunks<T>(items: readonly T[], size: number): Generator<T[]> {
  for (let start = 0; start < items.length; start += size) yield items.slice(start, start + size);
}
