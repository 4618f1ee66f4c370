import type { Command } from "./drivers/driver.js";
import { isFinal } from "./errors.js";
import { shortTag } from "./names.js";
import { strings, type Settings } from "./options.js";
import type { Reporter } from "./reporter.js";
import type { Servers } from "./servers.js";
import { ignore } from "./time.js";

/** A bare hit, or a status and what follows it. */
export type Reply = string | string[];

/** What a loader returns to give its value tags. */
export class Tagged<T> {
  readonly tags: readonly string[];
  constructor(
    readonly value: T,
    tags: Iterable<string> & object,
  ) {
    this.tags = strings("tags", tags);
  }
}

/** Stands for a value that cannot be stored. It tells the waiters to load for themselves, and then expires. */
export const UNSTORABLE = "!";

const FIRST_RENEWAL = 250;
const DEFAULT_HOLD = 10_000;

export interface Lease {
  key: string;
  token: string;
  renewal?: NodeJS.Timeout;
}

export const tokenOf = (reply: Reply) => (reply[0] === "lease" || reply[0] === "refresh" ? reply.at(-1) : undefined);

/** The leases that this process holds. Each is renewed until it is ended here. */
export class Leases {
  #held = new Set<string>();

  constructor(
    private readonly servers: Servers,
    private readonly reporter: Reporter,
  ) {}

  take(key: string, token: string, { hold = DEFAULT_HOLD }: Settings): Lease {
    const lease: Lease = { key, token };
    const renew = () => {
      this.servers.send(["guard.renew", key, token, "HOLD", `${hold}ms`]).catch(ignore);
      lease.renewal = setTimeout(renew, hold / 3).unref();
    };
    // The first is early, since the policy's HOLD is not known here.
    lease.renewal = setTimeout(renew, Math.min(FIRST_RENEWAL, hold / 3)).unref();
    this.#held.add(token + key);
    return lease;
  }

  /** Releases the lease in a reply that nobody wants, unless it is a second copy of one that is in use. */
  decline(key: string, reply: Reply) {
    const token = tokenOf(reply);
    if (token && !this.#held.has(token + key)) void this.end({ key, token }, "release");
  }

  async end(lease: Lease, how: "release" | "fail") {
    await this.#last(lease, [`guard.${how}`, lease.key, lease.token]).catch(ignore);
  }

  /** `text` is undefined for "no such row". A refused fill does not cost the caller its row. */
  async fill(lease: Lease, text: string | undefined, tags: string[], settings: Settings) {
    const { ttl, nullTtl, stale, lag } = settings;
    let command: Command = text === undefined ? ["guard.setnull", lease.key] : ["guard.setj", lease.key, text];
    const add = (option: string, ms?: number) => ms !== undefined && command.push(option, `${ms}ms`);
    command.push("LEASE", lease.token);
    if (text === UNSTORABLE) command.push("TTL", "1ms", "JITTER", "0", "STALE", "0");
    else {
      add("TTL", text === undefined ? nullTtl : ttl);
      add("STALE", text === undefined ? undefined : stale);
      add("LAG", lag || undefined);
      if (tags.length) command = [...command, "TAGS", `${tags.length}`, ...tags.map(shortTag)];
    }
    try {
      await this.#last(lease, command);
    } catch (error) {
      this.reporter.error("a value was not stored", error, lease.key);
      // After a release each waiter would load in turn, only to be refused too.
      if (isFinal(error) && text !== UNSTORABLE) await this.fill(lease, UNSTORABLE, [], settings);
      else void this.end(lease, "release");
    }
  }

  /** It is sent also to a primary that is down, which would else keep the lease when it comes back. */
  async #last({ key, token, renewal }: Lease, command: Command) {
    clearTimeout(renewal);
    this.#held.delete(token + key);
    const primary = this.servers.of(key);
    if (!primary.down) return primary.send({ command, key });
    primary.sendEvenIfDown({ command: ["guard.release", key, token], key }).catch(ignore);
  }
}
