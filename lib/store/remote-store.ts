import type { ServerReturn } from '../core/action.js';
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

/** A server has come back, and may have older data or none. outage/recovery.ts then restores what this process saw. */
export interface DataLoss extends ServerReturn {
  /** Whether this id is on that server. */
  isAffected(id: Id): boolean;
  /** The server still has all that was written before this time, which is on the process's clock. */
  readonly since: number;
  /** A state from this time or later was seen after the return, so it is not lost. This is on the server's clock. */
  readonly until: number;
  /** How much longer the processes restore what they saw. */
  readonly remainingMs: number;
}

export interface RemoteListener {
  /** Says why a part of the store is down, or that none is. It may repeat itself. */
  onHealth(cause: Unreachable | undefined): void;
  /** Redis has answered a list in time. `now` is on the process's clock. */
  onAnswer(outcomes: Outcome[], now: number): void;
  onDataLost(loss: DataLoss): void;
  /** Somebody emptied a running server. */
  onDataCleared(isAffected: (id: Id) => boolean): void;
  /** The overrides in Redis have this version, which is empty if there have never been any. */
  onOverrides(version: string, dataWasLost: boolean): void;
  /** Something that the operator should know. */
  onProblem(message: string): void;
}

export const rethrow: OnFailure = (failure) => Promise.reject(failure);
