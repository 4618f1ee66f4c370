import type { Codec } from "./codec.js";
import type { Command } from "./drivers/driver.js";
import { isFault, withAdvice } from "./errors.js";
import { Inbox } from "./inbox.js";
import { Invalidations } from "./invalidations.js";
import { Leases, type Reply } from "./lease.js";
import { depth } from "./loader.js";
import { chunks } from "./names.js";
import type { Settings } from "./options.js";
import type { Outage } from "./outage.js";
import type { Reporter } from "./reporter.js";
import type { Servers } from "./servers.js";

const MAX_DEPTH = 16;

/** Stands for the reply of a server that cannot be used for this key now. */
export const OUTAGE = ["outage"];

/** What the calls of one Guard share, and the commands by which they read. */
export class Cache {
  readonly leases: Leases;
  readonly inbox: Inbox;
  readonly invalidations: Invalidations;

  constructor(
    readonly servers: Servers,
    readonly codec: Codec,
    readonly outage: Outage,
    readonly reporter: Reporter,
    pendingKeys: number,
  ) {
    this.leases = new Leases(servers, reporter);
    this.inbox = new Inbox(servers, this.leases, reporter);
    this.invalidations = new Invalidations(servers, reporter, pendingKeys);
  }

  /** Pass a rejection to `outageOr`. */
  get(key: string, settings: Settings, wait?: Command): Promise<Reply> {
    const command = withOptions(["guard.get", key, "BIND", "BARE"], settings, wait);
    const late = (reply: unknown) => this.leases.decline(key, reply as Reply);
    return this.servers.of(key).send({ command, key, late }) as Promise<Reply>;
  }

  outageOr(error: unknown): Reply {
    if (isFault(error)) throw withAdvice(error);
    this.reporter.error("Redis could not be read", error);
    return OUTAGE;
  }

  /** The value of a plain hit. Any other reply gives undefined, and is for a `Read`. */
  hit(key: string, reply: Reply): unknown {
    try {
      const value = typeof reply === "string" ? this.codec.decode(reply) : undefined;
      if (value !== undefined) this.reporter.event("hit", key);
      return value;
    } catch {
      return undefined;
    }
  }

  /** Hands `answer` each key's index and reply. In a Cluster they differ in slot, so each has a command of its own. */
  async ask(keys: string[], settings: Settings, wait: Command | undefined, answer: (n: number, reply: Reply) => void) {
    let indexes = keys.map((_, n) => n);
    if (this.invalidations.owing) {
      const readable = await Promise.all(keys.map((key) => this.invalidations.settle(key)));
      for (const n of indexes) if (!readable[n]) answer(n, OUTAGE);
      indexes = indexes.filter((n) => readable[n]);
    }
    const askFor = async (indexes: number[]) => {
      const some = indexes.map((n) => keys[n]);
      if (wait) this.inbox.listenTo(this.servers.of(some[0]));
      try {
        if (some.length === 1) return answer(indexes[0], await this.get(some[0], settings, wait));
        (await this.#getMany(some, settings, wait)).forEach((reply, at) => answer(indexes[at], reply));
      } catch (error) {
        const reply = this.outageOr(error);
        for (const n of indexes) answer(n, reply);
      }
    };
    await Promise.all([...chunks(indexes, this.servers.driver.clustered ? 1 : 3000)].map(askFor));
  }

  /** Removes an entry only if it still holds this text, so that all its readers cause one reload. */
  async discard(key: string, text: string) {
    // Bytes that are not UTF-8 have lost their spelling.
    const peeked = text.includes("\ufffd") && ((await this.servers.send(["guard.peek", key], true)) as Buffer[]);
    await this.servers.send(["guard.discard", key, peeked && String(peeked[1]) === text ? peeked[1] : text]);
  }

  #getMany(keys: string[], settings: Settings, wait?: Command) {
    const command = withOptions(["guard.mget", `${keys.length}`, ...keys, "BIND", "BARE"], settings, wait);
    const late = (replies: unknown) => (replies as Reply[]).forEach((reply, n) => this.leases.decline(keys[n], reply));
    return this.servers.of(keys[0]).send({ command, key: keys[0], late }) as Promise<Reply[]>;
  }
}

function withOptions(command: Command, { hold }: Settings, wait?: Command): Command {
  if (hold) command.push("HOLD", `${hold}ms`);
  if (depth()) command.push("DEPTH", `${Math.min(depth(), MAX_DEPTH)}`);
  if (wait) command.push(...wait);
  return command;
}
