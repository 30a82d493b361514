import { IDLE_PROCESS_TTL_MS, PROCESS_TTL_MS } from './lua/registry.js';

/** A process in use reports more often than this. */
const REPORT_WITHIN_MS = 4000;

interface Report {
  readonly processes: number;
  /** Whether the registry has been lost since the last report. */
  readonly wasEmptied: boolean;
  /** Whether it was the report of a process that is idle, or is just waking. */
  readonly isIdle: boolean;
}

/**
 * Says whether this process and the others have counted each other. Only then may it use a share of a `tolerance`.
 * A process that joins waits, because the others have divided all of it among themselves until their next report.
 */
export class Presence {
  // Both are in real time, because the reports are.
  private reportedAt = -Infinity;
  private countedFrom = Infinity;
  private wasIdle = false;

  get isCounted(): boolean {
    const now = performance.now();
    return now >= this.countedFrom && now - this.reportedAt < REPORT_WITHIN_MS;
  }

  /** Redis has answered a report. */
  noteReport({ processes, wasEmptied, isIdle }: Report): void {
    const now = performance.now();
    // An idle report counts for longer. But any other report cuts that short, even if we never get its answer.
    const countedForMs = this.wasIdle && isIdle ? IDLE_PROCESS_TTL_MS : PROCESS_TTL_MS;
    const isJoining = wasEmptied || now - this.reportedAt >= countedForMs;
    if (isJoining) this.countedFrom = processes === 1 ? now : now + REPORT_WITHIN_MS;
    this.reportedAt = now;
    this.wasIdle = isIdle;
  }
}
