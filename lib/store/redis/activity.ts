// Some hosts bill for each command, so a process that makes no decisions sends little. heartbeat.ts says what it sends.
// Its copy of the overrides may then be out of date, so the limiter wakes it, and waits for a report, before it decides.

/** A process that has sent no operation for this long is idle. Waiting calls and held slots send some every few seconds. */
const IDLE_AFTER_MS = 30_000;

/** Knows whether this process is in use or idle. All its connections share one. */
export class Activity {
  isIdle = false;
  /**
   * Set for each operation. A flag costs the hot path less than reading the clock.
   * It starts as true, so that the time of a slow boot does not count as idle.
   */
  wasUsed = true;
  /** The heartbeats that are running. */
  readonly wakeListeners = new Set<(wasIdle: boolean) => void>();
  private lastUsedAt = performance.now();
  private nextReport: Promise<void> | undefined;
  private onReport: (() => void) | undefined;

  constructor(private readonly onIdle: () => void) {}

  /** Call it every second. */
  update(): void {
    const now = performance.now();
    if (this.wasUsed) this.lastUsedAt = now;
    this.wasUsed = false;

    if (this.isIdle || now - this.lastUsedAt < IDLE_AFTER_MS) return;
    this.isIdle = true;
    this.onIdle();
  }

  /**
   * Ends any idle time, and asks for a report.
   * Resolves once Redis has reported the version of the overrides, which in an outage may be never.
   */
  wake(): Promise<void> {
    const wasIdle = this.isIdle;
    this.isIdle = false;
    this.wasUsed = true;
    for (const listener of this.wakeListeners) listener(wasIdle);
    this.nextReport ??= new Promise((resolve) => {
      this.onReport = resolve;
    });
    return this.nextReport;
  }

  /** Call it when the server that has the overrides has answered a report. */
  noteReport(): void {
    this.nextReport = undefined;
    this.onReport?.();
  }
}
