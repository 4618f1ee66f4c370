import { AsyncLocalStorage } from "node:async_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { Pending } from "./pending.js";

/** Starts lasting work outside the context of whichever request happened to need it first. */
export const detached = AsyncLocalStorage.snapshot();

export const ignore = () => undefined;

/** A pause that does not keep the process alive. */
export const pause = (ms: number) => sleep(ms, undefined, { ref: false });

/** Settles as `work` does, or rejects with `late()` after `ms`. */
export function within<T>(ms: number, work: Promise<T>, late: () => Error, keepAlive = true): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(late()), Math.max(ms, 0));
    if (!keepAlive) timer.unref();
    void work.then(resolve, reject).then(() => clearTimeout(timer));
  });
}

// One listener serves all the calls that share a signal, since Node warns of more than ten.
const listeners = new WeakMap<AbortSignal, Pending>();

/** Settles as `work` does, or rejects with the signal's reason. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  const calls = listeners.get(signal) ?? new Pending();
  if (!listeners.has(signal)) {
    listeners.set(signal, calls);
    signal.addEventListener("abort", () => calls.rejectAll(signal.reason), { once: true });
  }
  return new Promise((resolve, reject) => {
    if (signal.aborted) reject(signal.reason);
    const call = calls.add(reject);
    void work.then(resolve, reject).then(() => calls.delete(call));
  });
}
