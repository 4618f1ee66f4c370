import { AsyncLocalStorage } from "node:async_hooks";
import { Unavailable } from "./errors.js";
import type { Settings } from "./options.js";
import { abortable, within } from "./time.js";

interface Frame {
  cache: object;
  keys: string[];
  depth: number;
  running: boolean;
  parent?: Frame;
}

const frames = new AsyncLocalStorage<Frame>();
let running = 0;

/** Work that outlives the loader that started it is outside that loader. */
function current(frame = frames.getStore()): Frame | undefined {
  while (frame && !frame.running) frame = frame.parent;
  return frame;
}

/** How many loaders the caller is inside. */
export const depth = () => current()?.depth ?? 0;

export function refuseRecursion(cache: object, isWanted: (key: string) => boolean) {
  for (let frame = current(); frame; frame = frame.parent) {
    const key = frame.running && frame.cache === cache ? frame.keys.find(isWanted) : undefined;
    if (key !== undefined)
      throw new Error(`the loader of ${JSON.stringify(key)} reads that key, and would wait for itself`);
  }
}

/**
 * Node makes a controller's signal on first use, which is a third of the cost of a miss. An arrow function without
 * parameters cannot see it. A `length` of 0 would not prove that, as in `(...args) =>`.
 */
export const takesNothing = (loader: unknown): loader is () => unknown =>
  /^(async ?)?\(\) ?=>/.test(Function.prototype.toString.call(loader));

/** Gives up on the loader, and aborts its signal, at the load timeout or when the caller's signal aborts. */
export async function runLoader<T>(
  cache: object,
  keys: string[],
  { signal, loadTimeout }: Settings,
  loader: (keys: string[], controller: AbortController) => Promise<T>,
): Promise<T> {
  signal?.throwIfAborted();
  const parent = current();
  const frame = { cache, keys, parent, depth: (parent?.depth ?? 0) + 1, running: true };
  const controller = new AbortController();
  running++;
  try {
    const loading = abortable(frames.run(frame, loader, keys, controller), signal);
    return await within(loadTimeout, loading, () => new Unavailable("timeout"), false);
  } catch (error) {
    controller.abort(error);
    throw error;
  } finally {
    frame.running = false;
    // Before Node 24, a storage that is in use slows every promise in the process.
    if (--running === 0) frames.disable();
  }
}
