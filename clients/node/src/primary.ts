import { setTimeout as sleep } from "node:timers/promises";
import type { Command, Driver } from "./drivers/driver.js";
import { isReply } from "./errors.js";
import { Pending, type Entry } from "./pending.js";
import type { Reporter } from "./reporter.js";
import { detached } from "./time.js";

/** Silence is counted in checks, so that a stall of the event loop is not taken for an outage. */
const CHECKS = 4;

interface Request {
  command: Command;
  /** Without a key, the command goes to this very node. */
  key?: string;
  asBytes?: boolean;
  /** Gets a reply that comes after the caller was told of an outage. */
  late?: (reply: unknown) => void;
}

/**
 * The commands under way to one primary. A driver would queue them for as long as it is gone, so they all fail here
 * once it has been silent for the timeout, and later ones fail at once until it is heard from.
 */
export class Primary {
  /** Why it counts as down. */
  down?: Error;
  /** The server's name for its term. */
  term?: string;
  /** Whether the last request for its term went unanswered for a tick. */
  isLate = false;
  #pending = new Pending();
  #silence = 0;
  #watchdog?: NodeJS.Timeout;
  #lastError?: unknown;
  #routeKey = 0;

  constructor(
    readonly name: string,
    private readonly driver: Driver,
    private readonly timeout: number,
    private readonly reporter: Reporter,
  ) {}

  send(request: Request): Promise<unknown> {
    return this.down ? Promise.reject(this.down) : this.sendEvenIfDown(request);
  }

  sendEvenIfDown(request: Request): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.#pending.isEmpty) this.#silence = 0;
      this.#watchdog ??= detached(() => setInterval(() => this.#check(), this.timeout / CHECKS).unref());
      this.#attempt(request, resolve, this.#pending.add(reject), 5);
    });
  }

  #attempt(request: Request, resolve: (reply: unknown) => void, call: Entry, pause: number) {
    const { command, key, asBytes } = request;
    (key === undefined ? this.driver.sendTo(this.name, command) : this.driver.send(command, key, asBytes)).then(
      (reply) => (this.#heard(call) ? resolve(reply) : request.late?.(reply)),
      async (error) => {
        if (isReply(error)) return void (this.#heard(call) && call.reject(error));
        this.#lastError = error;
        // A closed connection is no outage, and each of Guard's commands may be repeated.
        if (!this.driver.isClosed() && pause < 2 * this.timeout) await sleep(pause);
        else if (this.#pending.delete(call)) call.reject(error);
        if (this.#pending.has(call)) this.#attempt(request, resolve, call, pause * 2);
      },
    );
  }

  /** Says whether the caller still waits. */
  #heard(call: Entry): boolean {
    this.#silence = 0;
    this.down = this.#lastError = undefined;
    return this.#pending.delete(call);
  }

  #check() {
    if (this.#pending.isEmpty) return void (this.#watchdog = void clearInterval(this.#watchdog));
    if (++this.#silence <= CHECKS) return;
    const error = new Error(`${this.name || "it"} has not answered for ${this.timeout} ms`, { cause: this.#lastError });
    if (!this.down) this.reporter.error("Redis is down", error);
    this.down = error;
    this.#pending.rejectAll(error);
  }

  /** A key that this primary serves, for GUARD.LISTEN. Ask for another when its slot is on the move. */
  routeKey(another = false): string {
    if (another) this.#routeKey++;
    const last = this.#routeKey + 200_000;
    const isListed = this.driver.primaries().includes(this.name);
    while (isListed && this.driver.primaryOf(`${this.#routeKey}`) !== this.name && this.#routeKey < last)
      this.#routeKey++;
    return `${this.#routeKey}`;
  }
}
