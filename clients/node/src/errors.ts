export type Reason = "loading" | "failed" | "limit" | "breaker" | "outage" | "timeout";

/** There is no value, and the caller must not go to the origin. Degrade, or answer 503. */
export class Unavailable extends Error {
  override name = "Unavailable";
  constructor(readonly reason: Reason) {
    super(`the value is unavailable: ${reason}`);
  }
}

/** Redis did not acknowledge. Guard keeps trying, and until then other processes may read the old value. */
export class InvalidationPending extends Error {
  override name = "InvalidationPending";
  constructor(cause: unknown) {
    super(`the invalidation is not acknowledged, and will be retried: ${messageOf(cause)}`, { cause });
  }
}

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

/** Whether the server said this, so that the connection is sound. */
export const isReply = (error: unknown) => /^[A-Z]{3,} /.test(messageOf(error));

/** Whether the request or the setup is at fault, so that going to the origin would only hide it. */
export const isFault = (error: unknown) => /^(ERR(?! max)|WRONGTYPE|NOPERM|NOAUTH|WRONGPASS) /.test(messageOf(error));

/** Whether no retry can succeed. A command that the user may not run is retried until that is mended. */
export const isFinal = (error: unknown) => /^(ERR(?! max)|WRONGTYPE|NOPERM(?!.* to run)) /.test(messageOf(error));

export function withAdvice(error: unknown): unknown {
  if (!/^ERR unknown (command|option)/.test(messageOf(error))) return error;
  const advice = "This server lacks the Guard module, or has an older one than this package needs";
  return new Error(`${advice}. Add "loadmodule /path/to/libredis_guard.so" to its redis.conf.`, { cause: error });
}
