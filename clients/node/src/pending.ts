export interface Entry {
  reject: (reason: unknown) => void;
  previous?: Entry;
  next?: Entry;
}

/**
 * Calls that may all have to be rejected at once. It is a ring, since a busy Set leaves its past members in tables that
 * only a full collection frees, and each member holds its call's value.
 */
export class Pending {
  readonly #ends: Entry = { reject() {} };

  constructor() {
    this.#ends.previous = this.#ends.next = this.#ends;
  }

  get isEmpty(): boolean {
    return this.#ends.next === this.#ends;
  }

  add(reject: Entry["reject"]): Entry {
    const last = this.#ends.previous!;
    return (last.next = this.#ends.previous = { reject, previous: last, next: this.#ends });
  }

  has(entry: Entry): boolean {
    return entry.next !== undefined;
  }

  /** Says whether it was still pending. */
  delete(entry: Entry): boolean {
    const { previous, next } = entry;
    if (!previous || !next) return false;
    previous.next = next;
    next.previous = previous;
    entry.previous = entry.next = undefined;
    return true;
  }

  rejectAll(reason: unknown) {
    while (!this.isEmpty) {
      const first = this.#ends.next!;
      this.delete(first);
      first.reject(reason);
    }
  }
}
