import { lifetimeMs } from '../../core/apply.js';
import type { Id } from '../../core/id.js';
import type { Outcome } from '../../core/operation.js';
import type { LastSeen } from '../outage/last-seen.js';
import { Unreachable } from '../store.js';
import { expiryFor } from './key-hashes.js';
import type { ShownKey, ShownKeyStorage } from './shown-key-storage.js';

/** Texts are collected for this long, so that many go in one call. */
const WRITE_AFTER_MS = 50;

// A text is kept for longer than its state needs, so that most decisions need not write it again: see `withSpare`.
const MOST_GROWTH = 16;
const LEAST_SPARE_MS = 10_000;
/** As for a state: about 300 years. */
const LONGEST_NEED_MS = 1e13;

/** For limits with `showKeys`: keeps each caller's key in Redis while the state lasts. No decision waits for that. */
export class ShownKeys {
  private hasKeptAny = false;
  private hasReportedProblem = false;
  private pending: ShownKey[] = [];
  private timer: NodeJS.Timeout | undefined;
  private writing: Promise<unknown> = Promise.resolve();

  /** @param lastSeen Its entries say how long Redis keeps each text. A table of our own would slow each decision. */
  constructor(
    private readonly storage: ShownKeyStorage,
    private readonly lastSeen: LastSeen,
    private readonly onProblem: (message: string) => void,
  ) {}

  /** Call it with each of Redis's answers, after `lastSeen` has recorded it. */
  record(outcomes: Outcome[], now: number): void {
    for (const outcome of outcomes) {
      const text = outcome.operation.id.shownKey;
      if (text !== undefined) this.keep(outcome, text, now);
    }
  }

  /** Redis has lost data. Each text is written again with its caller's next request. */
  forgetAll(): void {
    if (!this.hasKeptAny) return;
    for (const entry of this.lastSeen.entries()) entry.keyShownUntil = -Infinity;
  }

  /** @param ids They belong to one limit. */
  async read(ids: readonly Id[]): Promise<(string | undefined)[]> {
    await this.flush();
    return this.storage.read(ids);
  }

  /** Writes what is pending. It never rejects. */
  async flush(): Promise<void> {
    clearTimeout(this.timer);
    this.timer = undefined;
    const written = this.storage.write(this.pending, (failed, error) => this.onFailure(failed, error));
    this.pending = [];

    const earlier = this.writing;
    this.writing = written.then(() => earlier);
    await this.writing;
  }

  private keep(outcome: Outcome, text: string, now: number): void {
    const { id } = outcome.operation;
    const neededMs = Math.min(lifetimeMs(outcome), LONGEST_NEED_MS);
    const storedMs = (this.lastSeen.entryOf(id)?.keyShownUntil ?? now) - now;
    if (neededMs <= Math.max(0, storedMs)) return;

    const { clockOffset } = this.storage;
    const expiry = expiryFor(now + clockOffset, withSpare(outcome, neededMs));
    this.pending.push({ id, text, expiry });
    this.timer ??= setTimeout(() => void this.flush(), WRITE_AFTER_MS).unref();
    this.hasKeptAny = true;
    this.noteShownUntil(id, expiry - clockOffset);
  }

  /** The next request of each caller tries again. */
  private onFailure(failed: ShownKey[], error: Error): void {
    for (const { id } of failed) this.noteShownUntil(id, -Infinity);

    // An outage has a message of its own.
    if (error instanceof Unreachable || this.hasReportedProblem) return;
    this.hasReportedProblem = true;
    this.onProblem(error.message);
  }

  private noteShownUntil(id: Id, time: number): void {
    const entry = this.lastSeen.entryOf(id);
    if (entry) entry.keyShownUntil = time;
  }
}

/** A bucket's state lasts longer with each charge, up to one full refill. So we allow for some of that growth. */
function withSpare({ operation, state }: Outcome, neededMs: number): number {
  const windowMs = operation.rule.windowMs(state) ?? neededMs;
  const grownMs = Math.min(MOST_GROWTH * neededMs, windowMs);
  return Math.max(neededMs, grownMs) + LEAST_SPARE_MS;
}
