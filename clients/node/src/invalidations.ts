import { Backlog, type Purges } from "./backlog.js";
import type { Command } from "./drivers/driver.js";
import { InvalidationPending, isFinal, messageOf, withAdvice } from "./errors.js";
import { chunks, shortTag } from "./names.js";
import type { Primary } from "./primary.js";
import type { Reporter } from "./reporter.js";
import type { Servers } from "./servers.js";
import { ignore } from "./time.js";

/** What was acknowledged is kept in three parts of 30 s, so for a minute at least. */
const TICKS_PER_PART = 60;
const KEYS_PER_PART = 100_000;

/**
 * Sends invalidations and purges, and sees that they last. Those that fail are owed, and retried. Those that succeed
 * are remembered, and owed again when a primary is replaced, since the failover may have lost them.
 */
export class Invalidations {
  /** Spares reads any check while nothing is owed. */
  owing = false;
  #owed: Backlog;
  #resending?: Backlog;
  /** The primaries that may lack an owed purge. */
  #behind = new Set<string>();
  #recent: Backlog[];
  #ticks = 0;

  constructor(
    private readonly servers: Servers,
    private readonly reporter: Reporter,
    private readonly bound: number,
  ) {
    this.#owed = this.#backlog(bound);
    this.#recent = [this.#backlog(KEYS_PER_PART)];
    servers.on("new", (primary) => this.#repeatOn(primary)).on("tick", () => this.#tick());
  }

  /** One command a key: in a Cluster they differ in slot, and one bad key would refuse them all. */
  async delete(keys: string[]): Promise<unknown[]> {
    const errors: unknown[] = [];
    const refusing = new Map<Primary, unknown>();
    const one = async (key: string) => {
      const primary = this.servers.of(key);
      try {
        if (refusing.has(primary)) throw refusing.get(primary);
        await this.servers.send(["guard.del", key]);
        // If the driver has only now found the primary, meet it first, or it would pass for a successor.
        if (!primary.name) this.servers.of(key);
        this.#recent[0].addKey(key);
      } catch (error) {
        if (!refusing.has(primary)) errors.push(error);
        if (isFinal(error)) return;
        refusing.set(primary, error);
        this.#owe(primary).addKey(key);
      }
    };
    for (const chunk of chunks(keys, 1000)) await Promise.all(chunk.map(one));
    return errors;
  }

  async purge(purges: Purges): Promise<unknown[]> {
    // Entries may be rebuilt from a key that is still owed, so the purge must follow that again.
    if (this.#owed.keys.size || this.#resending?.keys.size) this.#owe().addPurges(purges);
    return this.#purgeEverywhere(purges);
  }

  /** Whether the cache may be read for this key: nothing owed covers it, or it has now been deleted. */
  async settle(key: string): Promise<boolean> {
    const backlogs = [this.#owed, this.#resending ?? this.#owed];
    const primary = this.servers.of(key);
    const isBehind = this.#behind.has(primary.name) || primary.term === undefined;
    try {
      let covered = backlogs.some((it) => it.keys.has(key) || (isBehind && it.hasPrefixOf(key)));
      if (!covered && isBehind && backlogs.some((it) => it.tags.size)) {
        // An entry with tags may be covered, and so may a load that is under way.
        const reply = await this.servers.send(["guard.explain", key]);
        const fields = Array.isArray(reply) ? reply : Object.entries(reply as object).flat();
        covered = Number(fields[fields.lastIndexOf("tags") + 1]) !== 0 || fields.includes("placeholder");
      }
      if (covered) await this.servers.send(["guard.del", key]);
      return true;
    } catch {
      return false;
    }
  }

  async #purgeEverywhere(purges: Purges): Promise<unknown[]> {
    const round = async () => (await Promise.all(this.servers.all().map((it) => this.#purgeOn(it, purges)))).flat();
    if (!this.servers.driver.clustered) return round();
    const unsure = await this.servers.survey().then(ignore, (error) => [error]);
    if (unsure) this.#owe().addPurges(purges);
    const errors = await round();
    // A page on one node may meanwhile have been built from an old list on another.
    return errors.length ? errors : [...(await round()), ...(unsure ?? [])];
  }

  async #purgeOn(primary: Primary, purges: Purges): Promise<unknown[]> {
    const refusals: unknown[] = [];
    const send = async (scope: Command, tags: string[] = []) => {
      try {
        await primary.send({ command: ["guard.purge", ...scope, ...(purges.soft ? ["SOFT"] : [])] });
      } catch (error) {
        if (!isFinal(error)) throw error;
        // The server refuses a purge whole, so halving finds the tags that it objects to.
        if (tags.length < 2 || !messageOf(error).startsWith("NOPERM")) refusals.push(error);
        else for (const half of chunks(tags, Math.ceil(tags.length / 2))) await sendTags(half);
      }
    };
    const sendTags = (tags: string[]) => send(["TAGS", `${tags.length}`, ...tags.map(shortTag)], tags);
    try {
      for (const prefix of purges.prefixes) await send(["PREFIX", prefix]);
      for (const tags of chunks([...purges.tags], 10_000)) await sendTags(tags);
      this.#recent[0].addPurges(purges);
      return refusals;
    } catch (error) {
      this.#owe(primary).addPurges(purges);
      return [error];
    }
  }

  #owe(behind?: Primary): Backlog {
    if (behind) this.#behind.add(behind.name);
    this.owing = true;
    return this.#owed;
  }

  #repeatOn(primary: Primary) {
    if (this.owing) this.#behind.add(primary.name);
    for (const part of this.#recent) {
      for (const key of part.keys) if (this.servers.of(key) === primary) this.#owe(primary).addKey(key);
      if (part.hasPurges) this.#owe(primary).addPurges(part);
    }
    void this.#resend();
  }

  #tick() {
    // Time stands still while a primary is down, however long its successor takes.
    if (this.servers.all().every((primary) => !primary.down) && ++this.#ticks % TICKS_PER_PART === 0) {
      this.#recent = [this.#backlog(KEYS_PER_PART), ...this.#recent.slice(0, 2)];
    }
    void this.#resend();
  }

  async #resend() {
    if (!this.owing || this.#resending) return;
    const due = (this.#resending = this.#owed);
    this.#owed = this.#backlog(this.bound);
    const errors = await this.delete([...due.keys]);
    if (due.hasPurges) {
      // Those that are behind go first, so that the others are not purged over and over while one refuses.
      const behind = this.servers.all().filter((it) => this.servers.driver.clustered && this.#behind.has(it.name));
      errors.push(...(await Promise.all(behind.map((it) => this.#purgeOn(it, due)))).flat());
      if (errors.every(isFinal)) errors.push(...(await this.#purgeEverywhere(due)));
      else this.#owed.addPurges(due);
    }
    const refusal = errors.find(isFinal);
    if (refusal) this.reporter.error("an invalidation was refused for good", withAdvice(refusal));
    this.#resending = undefined;
    this.owing = this.#owed.keys.size > 0 || this.#owed.hasPurges;
    if (!this.owing) this.#behind.clear();
  }

  #backlog(bound: number) {
    return new Backlog(this.servers.driver.prefix, bound);
  }
}

export function throwFirst(errors: unknown[]) {
  const refusal = errors.find(isFinal);
  if (errors.length) throw refusal ? withAdvice(refusal) : new InvalidationPending(errors[0]);
}
