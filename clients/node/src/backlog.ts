const MAX_PREFIXES = 1000;
/** In characters, each of at most three bytes. The server takes 1,024 bytes. */
const LONGEST_PREFIX = 340;

/** Invalidations to send later. Past its bound it covers them by prefixes, and at last by the client's own. */
export class Backlog {
  readonly keys = new Set<string>();
  readonly tags = new Set<string>();
  readonly prefixes = new Set<string>();
  #weight = 0;

  constructor(
    private readonly root: string,
    private readonly bound: number,
  ) {}

  get hasPurges() {
    return this.tags.size + this.prefixes.size > 0;
  }

  addKey(key: string) {
    if (this.#keep(this.keys, key)) return;
    this.addPrefix(key.slice(0, Math.max(key.lastIndexOf(":", LONGEST_PREFIX) + 1, this.root.length)));
  }

  addPurges({ tags, prefixes }: Purges) {
    for (const tag of tags) if (!this.#keep(this.tags, tag)) this.addPrefix(this.root);
    for (const prefix of prefixes) this.addPrefix(prefix);
  }

  addPrefix(prefix: string) {
    this.prefixes.add(this.prefixes.size < MAX_PREFIXES || this.prefixes.has(prefix) ? prefix : this.root);
  }

  hasPrefixOf(key: string) {
    return [...this.prefixes].some((prefix) => key.startsWith(prefix));
  }

  #keep(names: Set<string>, name: string): boolean {
    if (names.has(name)) return true;
    if (this.#weight >= this.bound) return false;
    this.#weight += 1 + (name.length >> 7);
    names.add(name);
    return true;
  }
}

export interface Purges {
  tags: Iterable<string>;
  prefixes: Iterable<string>;
  soft?: boolean;
}
