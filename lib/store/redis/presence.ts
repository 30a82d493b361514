import { PROCESS_TTL_MS } from './lua/registry.js';

/** A process in use reports more often than this. */
const REPORT_WITHIN_MS = 4000;

/**
 * Says whether this process and the others have counted each other. Only then may it use a share of a `tolerance`.
 * A process that joins waits, because the others have divided all of it among themselves until their next report.
 */
export class Presence {
  // Both are in real time, because the reports are.
  private reportedAt = -Infinity;
  private countedFrom = Infinity;

  get isCounted(): boolean {
    const now = performance.now();
    return now >= this.countedFrom && now - this.reportedAt < REPORT_WITHIN_MS;
  }

  /** Redis has answered a report. */
  noteReport({ processes, wasEmptied }: { processes: number; wasEmptied: boolean }): void {
    const now = performance.now();
    const isJoining = wasEmptied || now - this.reportedAt >= PROCESS_TTL_MS;
    if (isJoining) this.countedFrom = processes === 1 ? now : now + REPORT_WITHIN_MS;
    this.reportedAt = now;
  }
}
