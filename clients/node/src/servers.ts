import { EventEmitter } from "node:events";
import type { Command, Driver } from "./drivers/driver.js";
import { isFault, messageOf, withAdvice } from "./errors.js";
import { Primary } from "./primary.js";
import type { Reporter } from "./reporter.js";
import { detached, ignore, within } from "./time.js";

const TICK = 500;

/**
 * The primaries that the driver knows, each asked for its term twice a second. Emits "new" when one may be a
 * successor, "term" when its term has changed, "gone" when one is down or no longer known, and "tick".
 */
export class Servers extends EventEmitter {
  #known = new Map<string, Primary>();
  #busy = new Set<unknown>();
  #ticker?: NodeJS.Timeout;
  #ticks = 0;
  #layouts: string[] = [];

  constructor(
    readonly driver: Driver,
    readonly timeout: number,
    private readonly reporter: Reporter,
  ) {
    super();
  }

  of(key: string): Primary {
    return this.#named(this.driver.primaryOf(key));
  }

  all(): Primary[] {
    const names = this.driver.primaries();
    return (names.length ? names : [""]).map((name) => this.#named(name));
  }

  send(command: Command, asBytes?: boolean): Promise<unknown> {
    const key = command[1] as string;
    return this.of(key).send({ command, key, asBytes });
  }

  /** A Cluster's driver learns of a new primary only from a redirect, which a purge or a dead node never gives. */
  async survey(asked = this.#anyPrompt()) {
    if (!this.driver.clustered) return;
    const ranges = await asked.send({ command: ["cluster", "slots"], key: asked.name ? undefined : "" });
    const owners = (ranges as [number, number, unknown[]][]).map(([from, to, node]) => [from, to, node[0], node[1]]);
    const layout = owners.sort().join();
    // The driver looks twice at each layout, since it may have joined a search that began before the change.
    if (this.#layouts[0] === layout && this.#layouts[1] === layout) return;
    await this.#inTime(this.driver.rediscover(asked.name));
    this.#layouts = [layout, this.#layouts[0]];
    this.all();
  }

  stop() {
    this.#ticker = void clearInterval(this.#ticker);
    for (const primary of this.#known.values()) this.emit("gone", primary);
    this.#known.clear();
    this.driver.close?.();
  }

  #anyPrompt(): Primary {
    const prompt = this.all().filter((primary) => !primary.down && !primary.isLate);
    const choice = prompt.length ? prompt : this.all();
    return choice[Math.floor(Math.random() * choice.length)];
  }

  #named(name: string): Primary {
    let primary = this.#known.get(name);
    if (!primary) {
      const found = (primary = new Primary(name, this.driver, this.timeout, this.reporter));
      this.#known.set(name, found);
      this.#ticker ??= detached(() => setInterval(() => this.#tick(), TICK).unref());
      // A redirect names a primary before the driver knows its other keys, so that one waits for a tick.
      if (!this.driver.primaries().includes(name)) return found;
      // Its term is asked for ahead of any write, so that no later change goes unseen.
      detached(() => this.#once(found, () => this.#probe(found, true)));
      detached(() => this.emit("new", found));
    }
    return primary;
  }

  #tick() {
    if (this.driver.isClosed()) return this.stop();
    const all = this.all();
    const isInDoubt = this.#known.size > all.length || all.some((primary) => primary.down || this.#busy.has(primary));
    for (const primary of this.#known.values()) {
      const isListed = all.includes(primary);
      if (primary.down || !isListed) this.emit("gone", primary);
      primary.isLate = this.#busy.has(primary);
      if (isListed) this.#once(primary, () => this.#probe(primary));
      else this.#known.delete(primary.name);
    }
    // One that has just died would not answer, and must not keep the others from being asked.
    const asked = isInDoubt && this.#anyPrompt();
    if (asked) this.#once(`survey ${asked.name}`, () => this.survey(asked));
    if (this.driver.missesFailovers && ++this.#ticks % 2) this.#once("scout", () => this.#scout(all[0]));
    this.emit("tick");
  }

  #once(job: unknown, work: () => Promise<unknown>) {
    if (this.#busy.has(job)) return;
    this.#busy.add(job);
    const done = () => this.#busy.delete(job);
    work().then(done, done);
  }

  async #probe(primary: Primary, isFirstTry = false) {
    try {
      const [term] = (await primary.sendEvenIfDown({ command: askTerm(primary) })) as string[];
      if (term === primary.term) return;
      const before = primary.term;
      primary.term = term;
      if (before) this.emit("term", primary);
      if (!isFirstTry) this.emit("new", primary);
    } catch (error) {
      if (isFault(error)) this.reporter.error("Guard cannot watch for failovers", withAdvice(error));
      if (!/^(MOVED|ASK|READONLY) /.test(messageOf(error))) return;
      primary.routeKey(true);
      await this.survey();
    }
  }

  /** A new connection goes wherever the Sentinels say. If that is another primary, the driver must follow. */
  async #scout(primary: Primary) {
    const scout = await this.driver.connect(primary.name);
    try {
      const [term] = (await this.#inTime(scout.opened.then(() => scout.send(askTerm(primary))))) as string[];
      if (term === primary.term || !(primary.term || primary.down) || this.driver.isClosed()) return;
      await this.#inTime(this.driver.rediscover(primary.name)).catch(ignore);
      await this.#probe(primary);
    } finally {
      scout.close();
    }
  }

  #inTime<T>(work: Promise<T>): Promise<T> {
    return within(3 * this.timeout, work, () => new Error("the driver did not find the primaries in time"), false);
  }
}

const askTerm = (primary: Primary) => ["guard.listen", primary.routeKey(), "term", "WAIT", "0"];
