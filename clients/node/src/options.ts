import { inspect } from "node:util";
import type { Classes } from "./codec.js";

/** Milliseconds, or a number with a unit, as in "10m". */
export type Duration = number | `${number}${"ms" | "s" | "m" | "h" | "d"}`;

export interface ReadOptions {
  /** How long a value is fresh. This and the next three default to the server's policy. */
  ttl?: Duration;
  /** The same, for "no such row". */
  nullTtl?: Duration;
  /** How much longer a value is served while one caller refreshes it in the background. */
  stale?: Duration;
  /** How long a lease outlives its last renewal. */
  hold?: Duration;
  /** How old the loader's view may be, as on a database replica. Default 0. */
  lag?: Duration;
  /** How long to wait for another's load. Default 15 s. */
  wait?: Duration;
  /** How long the loader may run. Default 30 s. */
  loadTimeout?: Duration;
  /** Tags that are known before the load. */
  tags?: readonly string[];
  /** Whether a loader's error is a failure of the origin, which fails the waiters too. By default all are. */
  isFailure?: (error: unknown) => boolean;
  /** Ends the call, and hands its lease to another caller. */
  signal?: AbortSignal;
}

export interface GuardOptions extends Omit<ReadOptions, "signal"> {
  /** The classes that values may hold, each under a name of your choice. */
  classes?: Classes;
  /** How long a primary may be silent before it counts as down. Default 1 s. */
  timeout?: Duration;
  /** Loads at once while Redis is down. Default 8. */
  outageLoads?: number;
  /** Failed invalidations to keep, before their prefixes are purged instead. Default 100,000. */
  pendingKeys?: number;
  /** For metrics. */
  onEvent?: (event: GuardEvent) => void;
  /** Gets the errors that reach no caller. By default they are process warnings. Repeats in 10 s are dropped. */
  onError?: (error: Error) => void;
}

export interface GuardEvent {
  type: "hit" | "stale" | "null" | "load" | "failure" | "outage" | "unavailable";
  /** As Redis has it. */
  key: string;
  /** How long the loader ran, for `load` and `failure`. */
  ms?: number;
}

export const DEFAULTS = {
  ttl: undefined as number | undefined,
  nullTtl: undefined as number | undefined,
  stale: undefined as number | undefined,
  hold: undefined as number | undefined,
  lag: 0,
  wait: 15_000,
  loadTimeout: 30_000,
  tags: [] as readonly string[],
  isFailure: (() => true) as (error: unknown) => boolean,
  signal: undefined as AbortSignal | undefined,
};
export type Settings = typeof DEFAULTS;

const DAY = 86_400_000;
const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: DAY };

export function invalid(name: string, expected: string, value: unknown): never {
  throw new TypeError(`${name} must be ${expected}, not ${inspect(value, { depth: 0, maxStringLength: 80 })}`);
}

/** Names only the class, for an object that may hold a password or rows. */
export const kindOf = (value: unknown) =>
  value && typeof value === "object" ? `an instance of ${value.constructor?.name}` : typeof value;

export function milliseconds(name: string, value: unknown, least: number, days: number): number {
  const parts = typeof value === "string" && /^([\d.]+)(ms|[smhd])$/.exec(value);
  const ms = parts ? Number(parts[1]) * UNITS[parts[2]] : value;
  if (typeof ms === "number" && ms >= least && ms <= days * DAY) return Math.round(ms);
  return invalid(name, `milliseconds or text such as "10s", from ${least}ms to ${days}d`, value);
}

export const count = (name: string, value: number) =>
  Number.isInteger(value) && value >= 0 ? value : invalid(name, "a whole number, 0 or more", value);

export const callable = <T>(name: string, value: T) =>
  typeof value === "function" ? value : invalid(name, "a function", value);

export function strings(name: string, value: unknown): string[] {
  const all = typeof value === "object" && value && Symbol.iterator in value && [...(value as Iterable<unknown>)];
  return all && all.every((item) => typeof item === "string") ? all : invalid(name, "a list of strings", value);
}

const CHECKS: Record<string, ((name: string, value: unknown) => unknown) | undefined> = {
  ttl: (name, value) => milliseconds(name, value, 1, 3650),
  nullTtl: (name, value) => milliseconds(name, value, 1, 3650),
  stale: (name, value) => milliseconds(name, value, 0, 3650),
  hold: (name, value) => milliseconds(name, value, 1, 1),
  lag: (name, value) => milliseconds(name, value, 0, 1),
  wait: (name, value) => milliseconds(name, value, 0, 1),
  loadTimeout: (name, value) => milliseconds(name, value, 1, 1),
  tags: strings,
  isFailure: callable,
  signal: (name, value) => ((value as AbortSignal)?.addEventListener ? value : invalid(name, "an AbortSignal", value)),
};

export function settingsOf(base: Settings, options: ReadOptions | undefined): Settings {
  if (options === undefined) return base;
  if (typeof options !== "object" || !options) invalid("options", "an object", options);
  const settings: Settings = { ...base };
  for (const name of Object.keys(options) as (keyof Settings)[]) {
    const check = CHECKS[name] ?? invalid("an option", `one of ${Object.keys(CHECKS).join(", ")}`, name);
    if (options[name] !== undefined) settings[name] = check(name, options[name]) as never;
  }
  if (options.tags) settings.tags = [...base.tags, ...settings.tags];
  return settings;
}
