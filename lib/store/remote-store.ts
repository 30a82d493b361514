import type { Id } from '../core/id.js';
import type { Store, Unreachable } from './store.js';

/** A store that can be down. Its `apply` then gives `Unreachable`. */
export interface RemoteStore extends Store {
  /** How many processes share it. */
  readonly processes: number;
  /** What to add to the process's clock to get Redis's. */
  readonly clockOffset: number;
  /** False once the server of this id is known to be down. */
  reaches(id: Id): boolean;
  /** Ids with the same group can be in one atomic list. */
  groupOf(id: Id): unknown;
  /** Rejects only for a mistake in the configuration. */
  open(): Promise<void>;
  close(): Promise<void>;
}

export interface RemoteListener {
  /** Says why a part of the store is down, or that none is. It may repeat itself. */
  onHealth(cause: Unreachable | undefined): void;
  /** A server came back without what was written since this time, on the process's clock. */
  onDataLost(isAffected: (id: Id) => boolean, since: number): void;
  /** Somebody emptied a running server. */
  onDataCleared(isAffected: (id: Id) => boolean): void;
  /** The overrides in Redis have this version, which is empty if there have never been any. */
  onOverrides(version: string, dataWasLost: boolean): void;
  /** Something that the operator should know. */
  onProblem(message: string): void;
}
