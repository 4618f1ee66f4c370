import { randomBytes } from "node:crypto";
import type { Connection } from "./drivers/driver.js";
import { isFault, messageOf } from "./errors.js";
import type { Leases, Reply } from "./lease.js";
import type { Primary } from "./primary.js";
import type { Reporter } from "./reporter.js";
import type { Servers } from "./servers.js";
import { detached, pause, within } from "./time.js";

const LISTEN_WAIT = 2000;

export interface Waiter {
  answer(key: string, reply: Reply): void;
  askAgain(): void;
}
type Answers = [term: string, answers: [key: string, reply: Reply, tickets: string[]][]];

/** Each caller asks for itself, with a ticket, and one blocked connection to each primary brings the answers of all. */
export class Inbox {
  readonly name = randomBytes(12).toString("base64url");
  readonly waiters = new Map<string, Waiter>();
  #issued = 0;
  #listeners = new Map<Primary, { connection?: Connection }>();

  constructor(
    private readonly servers: Servers,
    private readonly leases: Leases,
    private readonly reporter: Reporter,
  ) {
    for (const event of ["gone", "term"]) servers.on(event, (primary) => this.#hangUp(primary));
  }

  ticket(waiter: Waiter): string {
    const ticket = String(++this.#issued);
    this.waiters.set(ticket, waiter);
    return ticket;
  }

  listenTo(primary: Primary) {
    if (!this.#listeners.has(primary) && !primary.down) void detached(() => this.#listen(primary));
  }

  #hangUp(primary: Primary) {
    this.#listeners.get(primary)?.connection?.close();
    if (this.#listeners.delete(primary)) this.waiters.forEach((waiter) => waiter.askAgain());
  }

  /** The connection lasts, since leases are bound to it. After a failure, the next read that waits opens another. */
  async #listen(primary: Primary) {
    const listener: { connection?: Connection } = {};
    const isWanted = () => this.#listeners.get(primary) === listener;
    const inTime = <T>(work: Promise<T>) =>
      within(2 * (LISTEN_WAIT + this.servers.timeout), work, () => new Error("GUARD.LISTEN got no reply"), false);
    this.#listeners.set(primary, listener);
    try {
      const connection = (listener.connection = await this.servers.driver.connect(primary.name));
      await inTime(connection.opened);
      while (isWanted()) {
        try {
          const listen = ["guard.listen", primary.routeKey(), this.name, "WAIT", `${LISTEN_WAIT}ms`];
          this.#deliver((await inTime(connection.send(listen))) as Answers);
        } catch (error) {
          if (!/^(MOVED|ASK|TRYAGAIN|CLUSTERDOWN) /.test(messageOf(error))) throw error;
          primary.routeKey(true);
          await pause(20);
        }
      }
    } catch (error) {
      if (isFault(error)) this.reporter.error("Guard cannot listen for answers", error);
    }
    listener.connection?.close();
    await pause(100);
    if (isWanted()) this.#hangUp(primary);
  }

  #deliver([, answers]: Answers) {
    for (const [key, reply, tickets] of answers) {
      for (const ticket of tickets) {
        const waiter = this.waiters.get(ticket);
        if (waiter) waiter.answer(key, reply);
        else this.leases.decline(key, reply);
      }
    }
  }
}
