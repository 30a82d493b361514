import type { ServerReturn } from '../core/action.js';
import type { Id } from '../core/id.js';
import type { Operation, Outcome } from '../core/operation.js';
import type { Unreachable } from './store.js';

/** Answers a call that Redis did not answer. A `catch` could do the same, but would cost a promise for each decision. */
export type OnFailure = (failure: Unreachable) => Promise<Outcome[]>;

/** A store that can be down. redis/ implements it, and outage/ answers in its place. */
export interface RemoteStore {
  apply(operations: readonly Operation[], onFailure: OnFailure): Promise<Outcome[]>;
  /** How many processes share this store. */
  readonly processes: number;
  /** Whether `processes` is up to date, and the other processes have counted this one. */
  readonly isCounted: boolean;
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

/** What a remote store reports. backend.ts passes each report on to the part that needs it. */
export interface RemoteListener {
  /** Gives the reason why a part of the store is down, or undefined if all is up. The same report may come twice. */
  onHealth(cause: Unreachable | undefined): void;
  /** Redis has answered a list in time. `now` is on the process's clock. */
  onAnswer(outcomes: Outcome[], now: number): void;
  /** Redis has answered a batch in time, this long after it was sent. */
  onRoundTrip(ms: number): void;
  onDataLost(loss: DataLoss): void;
  /** Somebody has emptied a running server. That was on purpose, so nothing is restored. */
  onDataCleared(isAffected: (id: Id) => boolean): void;
  /** The overrides in Redis have this version, which is empty if there have never been any. */
  onOverrides(version: string, dataWasLost: boolean): void;
  /** The process has made no decision for a while. From now on it hears of overrides late, until it is woken. */
  onIdle(): void;
  /** Something that the operator should know. */
  onProblem(message: string): void;
}

/** For a call that nobody answers in Redis's place. */
export const rethrow: OnFailure = (failure) => Promise.reject(failure);
