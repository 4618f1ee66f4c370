import { messageOf } from "./errors.js";
import { callable, type GuardEvent, type GuardOptions } from "./options.js";
import { ignore } from "./time.js";

const QUIET_TIME = 10_000;

/** Calls the application's hooks, so that no fault in them reaches a caller. */
export class Reporter {
  #onEvent;
  #onError;
  #last = new Map<string, { message: string; until: number }>();

  constructor(onEvent: GuardOptions["onEvent"], onError: GuardOptions["onError"]) {
    this.#onEvent = onEvent && callable("onEvent", onEvent);
    this.#onError = onError && callable("onError", onError);
  }

  event(type: GuardEvent["type"], key: string, ms?: number) {
    if (this.#onEvent) attempt(this.#onEvent, { type, key, ms }, (error) => this.error("onEvent threw", error));
  }

  error(what: string, cause: unknown, key?: string) {
    const subject = key === undefined ? "" : ` (${JSON.stringify(key.slice(0, 200))})`;
    const message = `${what}${subject}: ${messageOf(cause).replace(/\p{Cc}/gu, " ")}`;
    const last = this.#last.get(what);
    // A hook is spared only repeats, and the log all of a kind.
    if (last && performance.now() < last.until && (!this.#onError || message === last.message)) return;
    this.#last.set(what, { message, until: performance.now() + QUIET_TIME });
    if (this.#onError) attempt(this.#onError, new Error(message, { cause }), ignore);
    else process.emitWarning(message, "GuardWarning");
  }
}

function attempt<T>(hook: (subject: T) => unknown, subject: T, failed: (error: unknown) => void) {
  try {
    const result = hook(subject);
    if (result instanceof Promise) result.catch(failed);
  } catch (error) {
    failed(error);
  }
}
