import { Unavailable } from "./errors.js";
import { depth } from "./loader.js";
import type { Settings } from "./options.js";
import { ignore, within } from "./time.js";

/** Long enough to absorb a burst of quick loads, and short enough to be a quick refusal. */
const QUEUE_TIME = 50;

/** Each key's value as it would be stored, or undefined for "no such row". */
export type Texts = Map<string, string | undefined>;

interface Round {
  number: number;
  lag: number;
  /** Undefined leaves the next caller to load. */
  outcome: Promise<Texts | Unavailable | undefined>;
}

/** Loads without Redis: one at a time for each key, and only so many at once. */
export class Outage {
  #rounds = new Map<string, Round>();
  #begun = 0;
  /** By depth, so that pages cannot take the room that their parts need. */
  #running: Set<Round>[] = [];

  constructor(private readonly cap: number) {}

  /** Gives the values that it got from others. Only a load that began after this call is recent enough to share. */
  async load(keys: string[], settings: Settings, load: (keys: string[]) => Promise<Texts>, blames: Blames) {
    const [arrived, deadline, shared] = [this.#begun, performance.now() + settings.wait, new Map() as Texts];
    for (let busy; (busy = keys.find((key) => this.#rounds.has(key))) !== undefined;) {
      const round = this.#rounds.get(busy)!;
      const outcome = await within(deadline - performance.now(), round.outcome, () => new Unavailable("loading"));
      if (!outcome || round.number <= arrived || round.lag > settings.lag) continue;
      if (outcome instanceof Unavailable) throw new Unavailable(outcome.reason);
      for (const key of keys) if (outcome.has(key)) shared.set(key, outcome.get(key));
      keys = keys.filter((key) => !shared.has(key));
    }
    if (keys.length) await this.lead(keys, settings.lag, load, blames);
    return shared;
  }

  /** Loads under the cap. Later callers of these keys wait for it. */
  async lead(keys: string[], lag: number, load: (keys: string[]) => Promise<Texts>, blames: Blames) {
    let share: (outcome: Texts | Unavailable | undefined) => void = ignore;
    const round: Round = { number: Infinity, lag, outcome: new Promise((resolve) => (share = resolve)) };
    const [running, deadline] = [(this.#running[depth()] ??= new Set()), performance.now() + QUEUE_TIME];
    const refusal = new Unavailable("outage");
    for (const key of keys) this.#rounds.set(key, round);
    try {
      while (running.size >= this.cap) {
        if (performance.now() >= deadline) throw refusal;
        await within(deadline - performance.now(), Promise.race([...running].map((it) => it.outcome)), () => refusal);
      }
      running.add(round);
      round.number = ++this.#begun;
      share(await load(keys));
    } catch (error) {
      share(error === refusal ? refusal : blames(error) ? new Unavailable("failed") : undefined);
      throw error;
    } finally {
      running.delete(round);
      for (const key of keys) this.#rounds.delete(key);
    }
  }
}

type Blames = (error: unknown) => boolean;
