import { setTimeout as sleep } from "node:timers/promises";
import { withoutStrays } from "./arguments.js";
import { Cache } from "./cache.js";
import { Codec } from "./codec.js";
import { driverOf } from "./drivers/index.js";
import { InvalidationPending } from "./errors.js";
import { throwFirst } from "./invalidations.js";
import { Tagged, type Reply } from "./lease.js";
import { takesNothing } from "./loader.js";
import { fullKey, keyOfCall, orderTags, retyped } from "./names.js";
import { callable, count, DEFAULTS, invalid, kindOf, milliseconds, settingsOf, strings } from "./options.js";
import type { GuardOptions, ReadOptions, Settings } from "./options.js";
import { Outage } from "./outage.js";
import { Read, type Load } from "./read.js";
import { Reporter } from "./reporter.js";
import { Servers } from "./servers.js";
import { abortable } from "./time.js";

/** Undefined is "no such row". */
type Row<T> = Tagged<T | undefined> | T | undefined;
type Soon<T> = T | PromiseLike<T>;

export interface Purge {
  tags?: Iterable<string> & object;
  prefix?: string;
  /** The entries are served for their `stale` window while they refresh. */
  soft?: boolean;
}

export interface Cached<Args extends unknown[], T> {
  (...args: Args): Promise<T | undefined>;
  key(...args: Args): string;
  invalidate(...args: Args): Promise<void>;
}

/** Reads through a Guard cache. Make one for each Redis client, and share it. */
export class Guard {
  readonly #cache: Cache;
  readonly #defaults: Settings;
  readonly #prefix: string;

  /** @param client The application's ioredis or node-redis client, for one server, Sentinel or Cluster. */
  constructor(client: { sendCommand(...args: never[]): unknown }, options: GuardOptions = {}) {
    const { classes, timeout = 1000, outageLoads = 8, pendingKeys = 100_000, onEvent, onError, ...reads } = options;
    this.#defaults = settingsOf(DEFAULTS, reads);
    const [ms, reporter] = [milliseconds("timeout", timeout, 1, 1), new Reporter(onEvent, onError)];
    const [codec, outage] = [new Codec(classes), new Outage(count("outageLoads", outageLoads))];
    const servers = new Servers(driverOf(client, ms), ms, reporter);
    this.#cache = new Cache(servers, codec, outage, reporter, count("pendingKeys", pendingKeys));
    this.#prefix = servers.driver.prefix;
  }

  /** Gives the cached value, or has one caller in all processes load it. Undefined is "no such row". */
  getOrLoad<T>(key: string, loader: (signal: AbortSignal) => Soon<Row<T>>, options?: ReadOptions) {
    const value = this.#getOrLoad(key, loader, options) as Promise<T | undefined>;
    return abortable(value, options?.signal?.addEventListener && options.signal);
  }

  async #getOrLoad(name: string, loader: (signal: AbortSignal) => unknown, options?: ReadOptions) {
    const cache = this.#cache;
    const key = fullKey(this.#prefix, name);
    const settings = settingsOf(this.#defaults, options);
    callable("loader", loader);
    settings.signal?.throwIfAborted();
    const load: Load = async (_, controller) => [await (takesNothing(loader) ? loader() : loader(controller.signal))];
    if (cache.invalidations.owing) return (await new Read(cache, load, settings).many([key]))[0];
    let reply: Reply;
    try {
      reply = await cache.get(key, settings);
    } catch (error) {
      reply = cache.outageOr(error);
    }
    const value = cache.hit(key, reply);
    return value !== undefined ? value : await new Read(cache, load, settings).one(key, reply);
  }

  /** The loader gets the missing ids, and leaves out those with no row. So does the result, in the order of `ids`. */
  async getOrLoadMany<Id, T>(
    ids: Iterable<Id> & object,
    keyOf: (id: Id) => string,
    loader: (ids: Id[], signal: AbortSignal) => Soon<ReadonlyMap<Id, Row<T>>>,
    options?: ReadOptions,
  ): Promise<Map<Id, T>> {
    const settings = settingsOf(this.#defaults, options);
    if (typeof ids !== "object" || !ids?.[Symbol.iterator]) invalid("ids", "a list", ids);
    callable("keyOf", keyOf);
    callable("loader", loader);
    const all = [...new Set(ids)];
    const keys = all.map((id) => fullKey(this.#prefix, keyOf(id)));
    const load: Load = async (missing, { signal }) => {
      const idOf = new Map(keys.map((key, n) => [key, all[n]]));
      const wanted = missing.map((key) => idOf.get(key)!);
      const rows = await loader(wanted, signal);
      if (!(rows instanceof Map))
        throw new TypeError(`the loader must return a Map from id to row, not ${kindOf(rows)}`);
      // By key, since a database may give back "7" for 7, and that row would be cached as absent.
      const byKey = new Map([...rows].map(([id, row]) => [fullKey(this.#prefix, keyOf(id)), row]));
      return missing.map((key) => byKey.get(key));
    };
    const values = await abortable(new Read(this.#cache, load, settings).many(keys), settings.signal);
    const rows = new Map<Id, T>();
    values.forEach((value, n) => value !== undefined && rows.set(all[n], value as T));
    return rows;
  }

  /**
   * Caches a function under `name` and its arguments, as in `product:7`. Arguments that differ never share a key. An
   * object's fields in another order, or an integer as a string, make another key, which `invalidate` covers too.
   */
  cached<Args extends unknown[], T>(
    name: string,
    loader: (...args: Args) => Soon<Row<T>>,
    options?: Omit<ReadOptions, "signal">,
  ): Cached<Args, T> {
    if (typeof name !== "string") invalid("name", "a string", name);
    callable("loader", loader);
    settingsOf(this.#defaults, options);
    const { codec } = this.#cache;
    const meant = withoutStrays(name, loader);
    const keyOf = (...args: Args) => keyOfCall(name, meant(args), codec);
    const call = async (...given: Args) => {
      const args = meant(given);
      const key = keyOfCall(name, args, codec);
      // The loader runs later, when the caller may have changed an object that the key was made of.
      const copy = args.some((arg) => typeof arg === "object") && codec.encode(args);
      const load = async () => {
        const row = await loader(...(copy ? (codec.decode(copy) as Args) : args));
        const { value, tags } = row instanceof Tagged ? row : { value: row, tags: [] };
        return new Tagged(value as T | undefined, [...tags, ...orderTags(name, key)]);
      };
      return this.getOrLoad(key, load, options);
    };
    const invalidate = async (...args: Args) => {
      const keys = retyped(meant(args)).map((call) => keyOfCall(name, call, codec));
      const tags = keys.flatMap((key) => orderTags(name, key));
      await this.invalidate(keys).finally(() => tags.length && this.purge({ tags }));
    };
    return Object.assign(call, { key: keyOf, invalidate });
  }

  /** Call it after every commit, inserts included. It tries all the keys, even if one fails. */
  async invalidate(...keys: (string | readonly string[])[]): Promise<void> {
    throwFirst(await this.#cache.invalidations.delete(keys.flat().map((key) => fullKey(this.#prefix, key))));
  }

  /** Invalidates every entry with one of the tags, or under the prefix. Invalidate keys first. */
  async purge(purge: Purge): Promise<void> {
    const { tags, prefix, soft, ...rest } = Object(purge) as Purge;
    if (Object.keys(rest).length || (tags ?? prefix) === undefined) invalid("a purge", "{ tags } or { prefix }", purge);
    if (prefix !== undefined && typeof prefix !== "string") invalid("prefix", "a string", prefix);
    const fullTags = strings("tags", tags ?? []).map((tag) => this.#prefix + tag);
    const prefixes = prefix === undefined ? [] : [this.#prefix + prefix];
    throwFirst(await this.#cache.invalidations.purge({ tags: fullTags, prefixes, soft }));
  }

  /** Waits until every failed invalidation is acknowledged. They end with the process, so call it at shutdown. */
  async flush({ signal }: { signal?: AbortSignal } = {}): Promise<void> {
    const { invalidations, servers } = this.#cache;
    while (invalidations.owing) {
      if (servers.driver.isClosed()) throw new InvalidationPending("the Redis client is closed");
      servers.all();
      await abortable(sleep(50), signal);
    }
  }

  /** Closes Guard's own connections and stops its timers, until the next call. Closing the Redis client does too. */
  close(): void {
    this.#cache.servers.stop();
  }
}
