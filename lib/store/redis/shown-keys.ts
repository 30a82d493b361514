import { lifetimeMs } from '../../core/apply.js';
import type { Clock } from '../../core/clock.js';
import { groupBy } from '../../core/group-by.js';
import type { Id } from '../../core/id.js';
import type { Outcome } from '../../core/operation.js';
import type { LastSeen } from '../outage/last-seen.js';
import { Unreachable } from '../store.js';
import { callWithJson } from './json-call.js';
import { expiryFor, hashLifetimeMs, hashOf, possibleExpiries, shardOf } from './key-hashes.js';
import { READ_SHOWN_KEYS_SCRIPT, WRITE_SHOWN_KEYS_SCRIPT } from './lua/shown-keys.js';
import type { RedisStore } from './redis.store.js';

/** Texts are collected for this long, so that many go in one call. */
const WRITE_AFTER_MS = 50;
/** Redis writes this many in about a millisecond. */
const TEXTS_PER_CALL = 1000;

// A text is kept for longer than its state needs, so that most decisions need not write it again: see `withSpare`.
const MOST_GROWTH = 16;
const LEAST_SPARE_MS = 10_000;
/** As for a state: about 300 years. */
const LONGEST_NEED_MS = 1e13;

const ACL_ADVICE = 'For "showKeys", the ACL must allow HSET, PEXPIRE, EXISTS and HMGET';

interface Write {
  readonly id: Id;
  readonly text: string;
  /** On Redis's clock. */
  readonly expiry: number;
}

/** The writes that go to one hash. */
interface HashWrite {
  readonly hash: Id;
  readonly lifetimeMs: number;
  readonly writes: Write[];
}

/** For limits with `showKeys`: keeps each caller's key in Redis while the state lasts. No decision waits for that. */
export class ShownKeys {
  private hasKeptAny = false;
  private hasReportedProblem = false;
  private pending: Write[] = [];
  private timer: NodeJS.Timeout | undefined;
  private writing: Promise<unknown> = Promise.resolve();

  /** @param lastSeen Its entries say how long Redis keeps each text. A table of our own would slow each decision. */
  constructor(
    private readonly store: RedisStore,
    private readonly lastSeen: LastSeen,
    private readonly clock: Clock,
    private readonly onProblem: (message: string) => void,
  ) {}

  /** Call it with each of Redis's answers, after `lastSeen` has recorded it. */
  record(outcomes: Outcome[], now: number): void {
    for (const outcome of outcomes) {
      const text = outcome.operation.id.shownKey;
      if (text !== undefined) this.keep(outcome, text, now + this.store.clockOffset);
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
    const expiries = possibleExpiries(this.redisTime());
    const shards = await Promise.all(groupBy(ids, shardOf).map((shard) => this.readShard(shard, expiries)));
    const texts = new Map(shards.flat());
    return ids.map(({ caller }) => texts.get(caller));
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

  /** @param now On Redis's clock. */
  private keep(outcome: Outcome, text: string, now: number): void {
    const { id } = outcome.operation;
    const neededMs = Math.min(lifetimeMs(outcome), LONGEST_NEED_MS);
    const storedMs = (this.lastSeen.entryOf(id)?.keyShownUntil ?? now) - now;
    if (neededMs <= Math.max(0, storedMs)) return;

    const expiry = expiryFor(now, withSpare(outcome, neededMs));
    this.pending.push({ id, text, expiry });
    this.timer ??= setTimeout(() => void this.flush(), WRITE_AFTER_MS).unref();
    this.hasKeptAny = true;
    this.noteShownUntil(id, expiry);
  }

  private async write(part: HashWrite[]): Promise<void> {
    const keys = part.map(({ hash }) => hash);
    const request = part.map(toEntry);
    try {
      await callWithJson(this.store, { script: WRITE_SHOWN_KEYS_SCRIPT, keys, request, aclAdvice: ACL_ADVICE });
    } catch (error) {
      // The next request of each caller tries again.
      for (const { id } of part.flatMap(({ writes }) => writes)) this.noteShownUntil(id, -Infinity);
      if (!(error instanceof Unreachable)) this.reportOnce(error as Error);
    }
  }

  /** Gives each caller that has a text, with that text. */
  private async readShard(ids: Id[], expiries: number[]): Promise<[string, string][]> {
    const callers = ids.map(({ caller }) => caller);
    const hashes = expiries.map((expiry) => hashOf(ids[0], expiry));

    const found: [string, string][] = [];
    for (const keys of groupBy(hashes, (hash) => this.store.groupOf(hash))) {
      const call = { script: READ_SHOWN_KEYS_SCRIPT, keys, request: callers, aclAdvice: ACL_ADVICE };
      const texts = await callWithJson<(string | false)[]>(this.store, call);
      for (const [i, text] of texts.entries()) {
        if (text) found.push([callers[i], text]);
      }
    }
    return found;
  }

  private noteShownUntil(id: Id, time: number): void {
    const entry = this.lastSeen.entryOf(id);
    if (entry) entry.keyShownUntil = time;
  }

  private reportOnce({ message }: Error): void {
    if (this.hasReportedProblem) return;
    this.hasReportedProblem = true;
    this.onProblem(message);
  }

  /** A call may have only keys that live together, and only so many that it does not hold up Redis. */
  private splitIntoCalls(writes: Write[]): HashWrite[][] {
    const calls: HashWrite[][] = [];
    for (let start = 0; start < writes.length; start += TEXTS_PER_CALL) {
      const hashWrites = byHash(writes.slice(start, start + TEXTS_PER_CALL), this.redisTime());
      calls.push(...groupBy(hashWrites, ({ hash }) => this.store.groupOf(hash)));
    }
    return calls;
  }

  private redisTime(): number {
    return this.clock.now() + this.store.clockOffset;
  }
}

function byHash(writes: Write[], now: number): HashWrite[] {
  const groups = groupBy(writes, ({ id }) => id.limit)
    .flatMap((ofLimit) => groupBy(ofLimit, ({ expiry }) => expiry))
    .flatMap((ofExpiry) => groupBy(ofExpiry, ({ id }) => shardOf(id)));
  return groups.map((group) => {
    const [{ id, expiry }] = group;
    return { hash: hashOf(id, expiry), lifetimeMs: hashLifetimeMs(id, expiry, now), writes: group };
  });
}

/** Redis's JSON parser rejects a lone surrogate, and its Lua would write a large number with an exponent. */
function toEntry({ lifetimeMs, writes }: HashWrite): object {
  const fields: string[] = [];
  for (const { id, text } of writes) fields.push(id.caller, text.toWellFormed());
  return { fields, lifetimeMs: String(lifetimeMs) };
}

/** A bucket's state lasts longer with each charge, up to one full refill. So we allow for some of that growth. */
function withSpare({ operation, state }: Outcome, neededMs: number): number {
  const windowMs = operation.rule.windowMs(state) ?? neededMs;
  const grownMs = Math.min(MOST_GROWTH * neededMs, windowMs);
  return Math.max(neededMs, grownMs) + LEAST_SPARE_MS;
}
