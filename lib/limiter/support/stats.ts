import type { OutagePolicy } from '../../config/module-options.js';
import type { Outcome } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import type { Backend } from '../../store/backend.js';
import { type LimitCounts, MAX_LIMITS_PER_MINUTE, type MinuteCounts } from '../../store/redis/stats-storage.js';

const MINUTE_MS = 60_000;
const MINUTES = 60;
const SEND_AFTER_MS = 5000;

/** One entry of `RateLimitService.stats()`: the traffic of one limit in the last hour. */
export interface LimitStats {
  name: string;
  /** If so, `refused` counts the requests that would have been refused. */
  dryRun: boolean;
  /** A request that this limit has room for, but that another one refuses, is neither admitted nor refused here. */
  admitted: number;
  refused: number;
  /** Always 60, oldest first. The last one is still running. */
  minutes: { at: Date; admitted: number; refused: number }[];
}

/** Counts decisions by limit and minute. With Redis, it adds them to those of the other processes every few seconds. */
export class Stats {
  /** What we have not sent, by minute and then by tag. Without Redis, that is all there is. */
  private readonly unsent = new Map<number, Map<string, LimitCounts>>();
  /** The counts that the last decision went to, and their minute. */
  private current = new Map<string, LimitCounts>();
  private currentMinute = NaN;
  private timer: NodeJS.Timeout | undefined;
  private sending: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly backend: Pick<Backend, 'now' | 'stats'>,
    private readonly onOutage: OutagePolicy,
  ) {}

  countDecision({ operation: { rule }, state, reason, taken, degraded }: Outcome): void {
    const counts = this.countsOf(rule, state.at);
    const isRefused = reason !== undefined && !rule.isUnlimited;
    // These admit a request without charging it: a limit of Infinity, and `onOutage: 'allow'`.
    const mayBeUncharged = rule.isUnlimited || (degraded && this.onOutage === 'allow');
    if (isRefused) counts.refused++;
    else if (taken || mayBeUncharged) counts.admitted++;
  }

  /** The process itself has refused a call that was to wait. */
  countRefusal(rule: Rule, at: number): void {
    this.countsOf(rule, at).refused++;
  }

  async read(): Promise<LimitStats[]> {
    const firstMinute = minuteOf(this.backend.now()) - MINUTES + 1;
    const minutes = Array.from({ length: MINUTES }, (_, i) => firstMinute + i);
    const { stats: storage } = this.backend;

    await this.send();
    const counts = storage ? await storage.read(minutes) : minutes.map((minute) => this.unsentIn(minute));
    return byLimit(minutes, counts);
  }

  /** Sends what we have counted. It never rejects. */
  async send(): Promise<void> {
    const { stats: storage } = this.backend;
    clearTimeout(this.timer);
    this.timer = undefined;
    if (!storage) return;
    if (!storage.isReachable) return this.sendSoon();

    // Counts whose call fails are lost. Redis may have them, so to send them again could count them twice.
    const calls = [...this.unsent.keys()].map((minute) => storage.add(minute, this.unsentIn(minute)));
    this.unsent.clear();
    this.currentMinute = NaN;

    const earlier = this.sending;
    this.sending = Promise.allSettled(calls).then(() => earlier);
    await this.sending;
  }

  /** Sends the rest, and stops. */
  async close(): Promise<void> {
    await this.send();
    clearTimeout(this.timer);
  }

  private countsOf(rule: Rule, at: number): LimitCounts {
    const minute = minuteOf(at);
    if (minute !== this.currentMinute) this.moveTo(minute);
    return this.current.get(rule.tag) ?? this.addLimit(rule);
  }

  private moveTo(minute: number): void {
    this.currentMinute = minute;
    this.current = this.unsent.get(minute) ?? new Map();
    this.unsent.set(minute, this.current);
    for (const other of this.unsent.keys()) {
      if (other <= minute - MINUTES) this.unsent.delete(other);
    }
    this.sendSoon();
  }

  private addLimit({ tag, name, dryRun }: Rule): LimitCounts {
    // Redis's JSON parser rejects a lone surrogate.
    const counts = { name: name.toWellFormed(), dryRun, admitted: 0, refused: 0 };
    if (this.current.size < MAX_LIMITS_PER_MINUTE) this.current.set(tag, counts);
    return counts;
  }

  private sendSoon(): void {
    const hasWork = this.backend.stats !== undefined && this.unsent.size > 0;
    if (hasWork) this.timer ??= setTimeout(() => void this.send(), SEND_AFTER_MS).unref();
  }

  private unsentIn(minute: number): MinuteCounts {
    return Object.fromEntries(this.unsent.get(minute) ?? []);
  }
}

function minuteOf(time: number): number {
  return Math.floor(time / MINUTE_MS);
}

/** `counts[i]` belongs to `minutes[i]`. */
function byLimit(minutes: readonly number[], counts: readonly MinuteCounts[]): LimitStats[] {
  const limits = new Map<string, LimitStats>();
  for (const [i, minuteCounts] of counts.entries()) {
    for (const { name, dryRun, admitted, refused } of Object.values(minuteCounts)) {
      const identity = `${dryRun} ${name}`;
      const stats = limits.get(identity) ?? emptyStats(name, dryRun, minutes);
      limits.set(identity, stats);

      stats.admitted += admitted;
      stats.refused += refused;
      stats.minutes[i].admitted += admitted;
      stats.minutes[i].refused += refused;
    }
  }
  return [...limits.values()].sort((one, other) => one.name.localeCompare(other.name) || +one.dryRun - +other.dryRun);
}

function emptyStats(name: string, dryRun: boolean, minutes: readonly number[]): LimitStats {
  const empty = minutes.map((minute) => ({ at: new Date(minute * MINUTE_MS), admitted: 0, refused: 0 }));
  return { name, dryRun, admitted: 0, refused: 0, minutes: empty };
}
