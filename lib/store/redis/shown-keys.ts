import { lifetimeMs } from '../../core/apply.js';
import { type Id, keptId } from '../../core/id.js';
import { detached } from '../../core/key.js';
import type { Outcome } from '../../core/operation.js';
import type { LastSeen } from '../outage/last-seen.js';
import { Unreachable } from '../store.js';
import { expiryFor } from './key-hashes.js';
import { LONGEST_LIFETIME_MS } from './lua/limits.js';
import type { ShownKey, ShownKeyStorage } from './shown-key-storage.js';

/** Texts are collected for this long, so that many go in one call. */
const WRITE_AFTER_MS = 50;
/** In a Cluster, a text's master can be down while its state's master works. */
const RETRY_AFTER_MS = 1000;
const MAX_UNWRITTEN = 10_000;

// A text is kept for longer than its state needs, so that most decisions need not write it again: see `withSpare`.
const MOST_GROWTH = 16;
const LEAST_SPARE_MS = 10_000;

/** For limits with `showKeys`: keeps each caller's key in Redis while the state lasts. No decision waits for that. */
export class ShownKeys {
  private isClosed = false;
  private hasKeptAny = false;
  private hasReportedProblem = false;
  private pending: ShownKey[] = [];
  private timer: NodeJS.Timeout | undefined;
  private unwritten: ShownKey[] = [];
  private retryTimer: NodeJS.Timeout | undefined;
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

  close(): Promise<void> {
    this.isClosed = true;
    return this.retry();
  }

  /** Writes what is pending. It never rejects. */
  private async flush(): Promise<void> {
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
    const neededMs = Math.min(lifetimeMs(outcome), LONGEST_LIFETIME_MS);
    const storedMs = (this.lastSeen.entryOf(id)?.keyShownUntil ?? now) - now;
    if (neededMs <= Math.max(0, storedMs)) return;

    const { clockOffset } = this.storage;
    const expiry = expiryFor(now + clockOffset, withSpare(outcome, neededMs));
    this.pending.push({ id, text, expiry });
    this.timer ??= setTimeout(() => void this.flush(), WRITE_AFTER_MS).unref();
    this.hasKeptAny = true;
    this.noteShownUntil(id, expiry - clockOffset);
  }

  private onFailure(failed: ShownKey[], error: Error): void {
    const willPass = error instanceof Unreachable;
    if (!willPass) this.reportOnce(error);

    for (const shownKey of failed) {
      const mayRetry = willPass && !this.isClosed && this.unwritten.length < MAX_UNWRITTEN;
      // If we do not try again, the caller's next request does.
      if (mayRetry) this.retryLater(shownKey);
      else this.noteShownUntil(shownKey.id, -Infinity);
    }
  }

  private retryLater({ id, text, expiry }: ShownKey): void {
    this.unwritten.push({ id: keptId(id), text: detached(text), expiry });
    this.retryTimer ??= setTimeout(() => void this.retry(), RETRY_AFTER_MS).unref();
  }

  /** Writes what has failed, and what is pending. It never rejects. */
  private retry(): Promise<void> {
    clearTimeout(this.retryTimer);
    this.retryTimer = undefined;
    this.pending = [...this.unwritten, ...this.pending];
    this.unwritten = [];
    return this.flush();
  }

  private reportOnce({ message }: Error): void {
    if (this.hasReportedProblem) return;
    this.hasReportedProblem = true;
    this.onProblem(message);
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
