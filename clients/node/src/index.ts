export type { Classes, ClassCodec } from "./codec.js";
export { InvalidationPending, Unavailable, type Reason } from "./errors.js";
export { Guard, type Cached, type Purge } from "./guard.js";
export { Tagged } from "./lease.js";
export type { Duration, GuardEvent, GuardOptions, ReadOptions } from "./options.js";
