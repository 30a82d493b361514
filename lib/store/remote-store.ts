import type { Id } from '../core/id.js';
import type { Operation, Outcome } from '../core/operation.js';
import type { Unreachable } from './store.js';

/** Gives the answer that Redis did not give. Unlike a `catch`, it costs no second promise for each decision. */
export type OnFailure = (failure: Unreachable) => Promise<Outcome[]>;

/** A store that can be down. */
export interface RemoteStore {
  apply(operations: readonly Operation[], onFailure: OnFailure): Promise<Outcome[]>;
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
  /** Redis has answered a list in time. `now` is on the process's clock. */
  onAnswer(outcomes: Outcome[], now: number): void;
  /** A server came back without what was written since this time, on the process's clock. */
  onDataLost(isAffected: (id: Id) => boolean, since: number): void;
  /** Somebody emptied a running server. */
  onDataCleared(isAffected: (id: Id) => boolean): void;
  /** The overrides in Redis have this version, which is empty if there have never been any. */
  onOverrides(version: string, dataWasLost: boolean): void;
  /** Something that the operator should know. */
  onProblem(message: string): void;
}

export const rethrow: OnFailure = (failure) => Promise.reject(failure);
