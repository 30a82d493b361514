import { lifetimeMs } from '../../core/apply.js';
import { groupBy } from '../../core/group-by.js';
import { type Id, relatedId } from '../../core/id.js';
import type { Outcome } from '../../core/operation.js';
import type { LastSeen } from '../outage/last-seen.js';
import { callWithJson } from './json-call.js';
import { READ_SHOWN_KEYS_SCRIPT, WRITE_SHOWN_KEYS_SCRIPT } from './lua/shown-keys.js';
import type { RedisStore } from './redis.store.js';

/** Texts are collected for this long, so that many go in one call. */
const WRITE_AFTER_MS = 50;
const KEYS_PER_CALL = 250;

// A text is kept for longer than its state needs, so that most decisions need not write it again: see `spareMsOf`.
const MOST_SPARE_FACTOR = 15;
const LEAST_SPARE_MS = 10_000;
/** As for a state: about 300 years. */
const LONGEST_KEEP_MS = 1e13;

interface Entry {
  /** The related id that holds the text. */
  readonly textId: Id;
}

interface Write extends Entry {
  readonly id: Id;
  readonly text: string;
  readonly keepMs: number;
}

/** For limits with `showKeys`: keeps each caller's key in Redis while the state lasts. No decision waits for that. */
export class ShownKeys {
  private hasKeptAny = false;
  private pending: Write[] = [];
  private timer: NodeJS.Timeout | undefined;
  private writing: Promise<unknown> = Promise.resolve();

  /** @param lastSeen Its entries say how long Redis keeps each text. A table of our own would slow each decision. */
  constructor(
    private readonly store: RedisStore,
    private readonly lastSeen: LastSeen,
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

  async read(ids: readonly Id[]): Promise<(string | undefined)[]> {
    await this.flush();
    const entries = ids.map((id, index) => ({ textId: relatedId(id, 'key'), index }));
    const texts = new Array<string | undefined>(ids.length);

    const readPart = async (part: typeof entries): Promise<void> => {
      const call = { script: READ_SHOWN_KEYS_SCRIPT, keys: part.map(({ textId }) => textId), request: {} };
      const found = await callWithJson<(string | false)[]>(this.store, call);
      for (const [i, { index }] of part.entries()) texts[index] = found[i] || undefined;
    };
    await Promise.all(this.splitIntoCalls(entries).map(readPart));
    return texts;
  }

  /** Writes what is pending. It never rejects. */
  async flush(): Promise<void> {
    clearTimeout(this.timer);
    this.timer = undefined;
    const calls = this.splitIntoCalls(this.pending).map((part) => this.write(part));
    this.pending = [];

    const earlier = this.writing;
    this.writing = Promise.all(calls).then(() => earlier);
    await this.writing;
  }

  private keep(outcome: Outcome, text: string, now: number): void {
    const { id } = outcome.operation;
    const neededMs = Math.min(lifetimeMs(outcome), LONGEST_KEEP_MS);
    const storedMs = (this.lastSeen.entryOf(id)?.keyShownUntil ?? now) - now;
    if (neededMs <= Math.max(0, storedMs)) return;

    const keepMs = neededMs + spareMsOf(outcome, neededMs);
    this.hasKeptAny = true;
    this.noteShownUntil(id, now + keepMs);
    // Redis's JSON parser rejects a lone surrogate.
    this.pending.push({ id, textId: relatedId(id, 'key'), text: text.toWellFormed(), keepMs });
    this.timer ??= setTimeout(() => void this.flush(), WRITE_AFTER_MS).unref();
  }

  private async write(part: Write[]): Promise<void> {
    const keys = part.map(({ textId }) => textId);
    const request = part.map(({ text, keepMs }) => ({ text, keepMs }));
    try {
      await callWithJson(this.store, { script: WRITE_SHOWN_KEYS_SCRIPT, keys, request });
    } catch {
      // The next request of each caller tries again.
      for (const { id } of part) this.noteShownUntil(id, -Infinity);
    }
  }

  private noteShownUntil(id: Id, time: number): void {
    const entry = this.lastSeen.entryOf(id);
    if (entry) entry.keyShownUntil = time;
  }

  /** A call may have only keys that live together, and only so many that it does not hold up Redis. */
  private splitIntoCalls<E extends Entry>(entries: E[]): E[][] {
    const calls: E[][] = [];
    for (const group of groupBy(entries, ({ textId }) => this.store.groupOf(textId))) {
      for (let start = 0; start < group.length; start += KEYS_PER_CALL) {
        calls.push(group.slice(start, start + KEYS_PER_CALL));
      }
    }
    return calls;
  }
}

/** A bucket's state lasts longer with each charge, until it is full. So we add up to one window, or one full refill. */
function spareMsOf({ operation, state }: Outcome, neededMs: number): number {
  const windowMs = operation.rule.windowMs(state) ?? neededMs;
  return LEAST_SPARE_MS + Math.min(windowMs, MOST_SPARE_FACTOR * neededMs, LONGEST_KEEP_MS);
}
