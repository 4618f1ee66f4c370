import type { Cache } from "./cache.js";
import { Unavailable, type Reason } from "./errors.js";
import type { Waiter } from "./inbox.js";
import { Tagged, tokenOf, UNSTORABLE, type Lease, type Reply } from "./lease.js";
import { refuseRecursion, runLoader } from "./loader.js";
import type { Settings } from "./options.js";
import type { Texts } from "./outage.js";
import { ignore } from "./time.js";

/** A read that waits is repeated, which heals an answer that was lost with a connection. */
const REPEAT = 1000;
const MIN_PAUSE = 5;
const MAX_WAIT = 3_600_000;

/** Gives a value, a `Tagged` or undefined for each key, in their order. */
export type Load = (keys: string[], controller: AbortController) => Promise<unknown[]>;

/** One call, from its first reply that is not a hit. It loads what it has leased before it waits for anything. */
export class Read implements Waiter {
  #values = new Map<string, unknown>();
  /** A key is in one of the next five until it has its value. */
  #open = new Set<string>();
  #leases: Lease[] = [];
  #undecodable: [key: string, text: string][] = [];
  #unstorable: string[] = [];
  #unguarded: string[] = [];
  #refreshes: Lease[] = [];
  #discarded?: Set<string>;
  #reason: Reason = "loading";
  #refused = false;
  #isOver = false;
  #ticket?: string;
  #askAt = 0;
  #wake: () => void = ignore;

  constructor(
    private readonly cache: Cache,
    private readonly load: Load,
    private readonly settings: Settings,
  ) {}

  /** Gives the value of a key that has had its first reply. */
  async one(key: string, reply: Reply): Promise<unknown> {
    this.#open.add(key);
    this.answer(key, reply);
    await this.#finish();
    return this.#values.get(key);
  }

  /** Gives the values in the order of the keys. Hits are kept by index, since hashing their keys is a large cost. */
  async many(keys: string[]): Promise<unknown[]> {
    const { cache, settings } = this;
    settings.signal?.throwIfAborted();
    const hits: unknown[] = keys.map(ignore);
    const missed = new Set<string>();
    const answer = (n: number, reply: Reply) => {
      if ((hits[n] = cache.hit(keys[n], reply)) !== undefined) return;
      // Two ids may have one key.
      if (!this.#isOver && !missed.has(keys[n])) this.#open.add(keys[n]);
      missed.add(keys[n]);
      this.answer(keys[n], reply);
    };
    await this.#finish(cache.ask(keys, settings, undefined, answer));
    return hits.map((hit, n) => (hit !== undefined ? hit : this.#values.get(keys[n])));
  }

  answer(key: string, reply: Reply) {
    const { leases, reporter } = this.cache;
    if (!this.#open.has(key)) return leases.decline(key, reply);
    const status = typeof reply === "string" ? "hit" : reply[0];
    if (status === "wait") return;
    this.#wake();
    if (status === "retry") {
      if (!this.#refused) this.#reason = reply[2] as Reason;
      this.#refused = this.#reason === "failed" || this.#reason === "breaker";
      const pause = this.#ticket ? Math.max(Number(reply[1]), MIN_PAUSE) : 0;
      return void (this.#askAt = Math.min(this.#askAt, performance.now() + pause));
    }
    this.#open.delete(key);
    if (status === "null") return reporter.event("null", key);
    if (status === "outage") return void this.#unguarded.push(key);
    const token = tokenOf(reply);
    const lease = token && leases.take(key, token, this.settings);
    const text = typeof reply === "string" ? reply : reply[1];
    if (status !== "lease" && this.#decode(key, text)) {
      reporter.event(status === "hit" ? "hit" : "stale", key);
      if (lease) this.#refreshes.push(lease);
    } else if (lease) this.#leases.push(lease);
    // Another version of the application may keep storing what this one cannot read.
    else if (text === UNSTORABLE || this.#discarded?.has(key)) this.#unstorable.push(key);
    else this.#undecodable.push([key, text]);
  }

  askAgain() {
    this.#askAt = 0;
    this.#wake();
  }

  async #finish(firstAnswers?: Promise<void>): Promise<void> {
    const { cache, settings } = this;
    let [left, isLast] = [settings.wait, settings.wait === 0];
    try {
      if (firstAnswers) await firstAnswers;
      for (;;) {
        settings.signal?.throwIfAborted();
        if (this.#refreshes.length) this.#refresh(this.#refreshes.splice(0));
        const began = performance.now();
        if (this.#leases.length) await this.#fill(this.#leases.splice(0), settings, this.#values);
        else if (this.#unguarded.length) await this.#loadUnguarded(this.#unguarded.splice(0));
        else if (this.#unstorable.length) await this.#run(this.#unstorable.splice(0), settings, this.#values);
        else if (this.#undecodable.length) {
          await this.#discard();
          isLast = false;
        } else if (this.#open.size === 0) return;
        else if (this.#refused || isLast) throw new Unavailable(this.#reason);
        else {
          if (began < this.#askAt && left > 0) await this.#sleep(Math.min(this.#askAt - began, left));
          else {
            // The last read does not wait. It learns why there is no answer.
            isLast = left <= 0;
            await this.#ask(isLast ? 0 : left);
          }
          left -= performance.now() - began;
        }
      }
    } catch (error) {
      const unanswered = error instanceof Unavailable ? this.#open : [];
      for (const key of unanswered) cache.reporter.event("unavailable", key);
      throw error;
    } finally {
      this.#isOver = true;
      this.#open.clear();
      if (this.#ticket) cache.inbox.waiters.delete(this.#ticket);
      for (const lease of [...this.#leases, ...this.#refreshes]) void cache.leases.end(lease, "release");
    }
  }

  #ask(wait: number) {
    const { inbox } = this.cache;
    if (wait) refuseRecursion(this.cache, (key) => this.#open.has(key));
    const ticket = wait && (this.#ticket ??= inbox.ticket(this));
    const options = ticket
      ? ["WAIT", `${Math.ceil(Math.min(wait, MAX_WAIT))}ms`, "INBOX", inbox.name, ticket]
      : undefined;
    this.#askAt = performance.now() + REPEAT;
    const keys = [...this.#open];
    return this.cache.ask(keys, this.settings, options, (n, reply) => this.answer(keys[n], reply));
  }

  #sleep(ms: number) {
    return new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, ms);
      this.#wake = () => resolve(clearTimeout(timer));
    });
  }

  #decode(key: string, text: string): boolean {
    if (text === UNSTORABLE) return false;
    try {
      this.#values.set(key, this.cache.codec.decode(text));
      return true;
    } catch (error) {
      // The text of a SyntaxError quotes the value.
      this.cache.reporter.error("an entry is reloaded", error instanceof SyntaxError ? "it is not JSON" : error, key);
      return false;
    }
  }

  async #discard() {
    const entries = this.#undecodable.splice(0);
    await Promise.all(entries.map(([key, text]) => this.cache.discard(key, text).catch(ignore)));
    for (const [key] of entries) {
      (this.#discarded ??= new Set()).add(key);
      this.#open.add(key);
    }
    this.#askAt = 0;
  }

  /** It runs in the caller's context, and outlives the caller's signal. */
  #refresh(leases: Lease[]) {
    const failed = (error: unknown) => this.cache.reporter.error("a refresh failed", error, leases[0].key);
    this.#fill(leases, { ...this.settings, signal: undefined }, new Map()).catch(failed);
  }

  async #fill(leases: Lease[], settings: Settings, values: Map<string, unknown>) {
    const keys = leases.map((lease) => lease.key);
    const rows = await this.#run(keys, settings, values).catch(async (error) => {
      const how = this.#blamesOrigin(error, settings) ? "fail" : "release";
      await Promise.all(leases.map((lease) => this.cache.leases.end(lease, how)));
      throw error;
    });
    await Promise.all(rows.map(({ text, tags }, n) => this.cache.leases.fill(leases[n], text, tags, settings)));
  }

  async #loadUnguarded(keys: string[]) {
    const { cache, settings } = this;
    refuseRecursion(cache, (key) => keys.includes(key));
    for (const key of keys) cache.reporter.event("outage", key);
    const load = async (keys: string[]): Promise<Texts> => {
      const rows = await this.#run(keys, settings, this.#values);
      return new Map(rows.map((row, n) => [keys[n], row.text]));
    };
    const blames = (error: unknown) => this.#blamesOrigin(error, settings);
    const shared = await cache.outage.load(keys, settings, load, blames);
    const own = [...shared].filter(([key, text]) => text !== undefined && !this.#decode(key, text)).map(([key]) => key);
    // What cannot be shared is loaded beside others of its key, but still under the cap.
    if (own.length) await cache.outage.lead([], settings.lag, () => load(own), blames);
  }

  /** Runs the loader, keeps its values, and gives them as they are to be stored. */
  async #run(keys: string[], settings: Settings, values: Map<string, unknown>) {
    const { reporter } = this.cache;
    const began = performance.now();
    const tell = (type: "load" | "failure") =>
      keys.forEach((it) => reporter.event(type, it, performance.now() - began));
    const rows = await runLoader(this.cache, keys, settings, this.load).catch((error) => {
      if (!settings.signal?.aborted) tell("failure");
      throw error;
    });
    tell("load");
    return rows.map((row, n) => {
      const [value, tags] = row instanceof Tagged ? [row.value, [...settings.tags, ...row.tags]] : [row, settings.tags];
      values.set(keys[n], value);
      return this.#encode(keys[n], value, new Set(tags));
    });
  }

  #encode(key: string, value: unknown, tags: Set<string>) {
    const { codec, servers, reporter } = this.cache;
    try {
      const text = value === undefined ? undefined : codec.encode(value);
      return { text, tags: [...tags].map((tag) => servers.driver.prefix + tag) };
    } catch (error) {
      reporter.error("a value cannot be cached", error, key);
      return { text: UNSTORABLE, tags: [] };
    }
  }

  /** A caller that has gone says nothing about the origin. */
  #blamesOrigin(error: unknown, { signal, isFailure }: Settings): boolean {
    try {
      return !signal?.aborted && ((error instanceof Unavailable && error.reason === "timeout") || isFailure(error));
    } catch (fault) {
      this.cache.reporter.error("isFailure threw", fault);
      return true;
    }
  }
}
