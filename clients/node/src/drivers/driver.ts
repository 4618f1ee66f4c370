export type Command = (string | Buffer)[];

/** A connection of Guard's own to one primary. It never reconnects, and never keeps the process alive. */
export interface Connection {
  /** Rejects if the connection fails. */
  opened: Promise<unknown>;
  send(command: Command): Promise<unknown>;
  close(): void;
}

/** The application's client, which finds the primaries and follows redirects. Outside a Cluster the primary is "". */
export interface Driver {
  prefix: string;
  clustered: boolean;
  /** Whether it would stay with a primary that the Sentinels have replaced. */
  missesFailovers?: boolean;
  isClosed(): boolean;
  primaries(): string[];
  primaryOf(key: string): string;
  send(command: Command, key: string, asBytes?: boolean): Promise<unknown>;
  sendTo(primary: string, command: Command): Promise<unknown>;
  connect(primary: string): Promise<Connection>;
  /** Has it look for the primaries again. */
  rediscover(healthy: string): Promise<unknown>;
  /** Closes what it has opened for itself. */
  close?(): void;
}

export const onePrimary = (send: Driver["send"]) => ({
  clustered: false,
  primaries: () => [""],
  primaryOf: () => "",
  send,
  sendTo: (_: string, command: Command) => send(command, ""),
  rediscover: async () => {},
});
