import { messageOf } from "./errors.js";
import { callable, type GuardEvent, type GuardOptions } from "./options.js";
import { ignore } from "./time.js";

const WARNING_INTERVAL = 10_000;

/** Calls the application's hooks, so that no fault in them reaches a caller. */
export class Reporter {
  #onEvent;
  #onError;
  #warned = new Map<string, number>();

  constructor(onEvent: GuardOptions["onEvent"], onError: GuardOptions["onError"]) {
    this.#onEvent = onEvent && callable("onEvent", onEvent);
    this.#onError = onError && callable("onError", onError);
  }

  event(type: GuardEvent["type"], key: string, ms?: number) {
    if (this.#onEvent) attempt(this.#onEvent, { type, key, ms }, (error) => this.error("onEvent threw", error));
  }

  error(what: string, cause: unknown, key?: string) {
    const subject = key === undefined ? "" : ` (${JSON.stringify(key.slice(0, 200))})`;
    const error = new Error(`${what}${subject}: ${messageOf(cause).replace(/\p{Cc}/gu, " ")}`, { cause });
    if (this.#onError) return attempt(this.#onError, error, ignore);
    if (performance.now() < (this.#warned.get(what) ?? -Infinity) + WARNING_INTERVAL) return;
    this.#warned.set(what, performance.now());
    process.emitWarning(error.message, "GuardWarning");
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
