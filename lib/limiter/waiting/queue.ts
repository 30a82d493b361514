import type { Take } from '../../core/operation.js';
import { durationOf, type Paces } from './pace.js';
import type { Waiter } from './waiter.js';

/** Our estimate of a turn is late by a reply's delay, so a close call is left to the store. */
const ESTIMATE_MARGIN_MS = 20;

type OnHopeless = (waiter: Waiter, take: Take, lateMs: number) => void;

/**
 * The waiters of one line that have no booking yet: highest priority first, then first come, first served.
 * It can hold 100,000, so adding or removing one must not visit all the others.
 */
export class Queue {
  /** Those that have gone stay here until they are half of the array. */
  private waiters: Waiter[] = [];
  private head = 0;
  private size = 0;
  /** Up to here, turns have been estimated. `aheadMs` is the time that those waiters need in each bucket. */
  private checked = 0;
  private readonly aheadMs: number[];
  /** New waiters that went in among the checked ones. */
  private readonly overtakers: Waiter[] = [];

  constructor(private readonly paces: Paces) {
    this.aheadMs = paces.each.map(() => 0);
  }

  get first(): Waiter | undefined {
    while (this.waiters[this.head]?.stage === 'gone') this.head++;
    this.checked = Math.max(this.checked, this.head);
    return this.waiters[this.head];
  }

  all(): Waiter[] {
    return this.waiters.slice(this.head).filter(({ stage }) => stage !== 'gone');
  }

  add(waiter: Waiter): void {
    const index = this.indexFor(waiter);
    this.waiters.splice(index, 0, waiter);
    this.size++;
    if (index >= this.checked) return;
    this.checked++;
    addDurations(this.aheadMs, waiter);
    this.overtakers.push(waiter);
  }

  /** Call it as a waiter in the queue becomes `gone`. */
  remove(waiter: Waiter): void {
    if (this.indexFor(waiter) < this.checked) addDurations(this.aheadMs, waiter, -1);
    this.size--;
  }

  takeFirst(): Waiter {
    const waiter = this.first!;
    this.remove(waiter);
    this.checked = Math.max(this.checked, ++this.head);
    return waiter;
  }

  /** Finds the new waiters whose turn would be past their deadline, so that they can be told at once. */
  findHopeless(now: number, onHopeless: OnHopeless): void {
    this.compact();
    for (const waiter of this.overtakers.splice(0)) {
      // Most would be in time even at the end of the queue. That saves adding up those ahead of them.
      if (waiter.stage === 'queued' && this.lateness(waiter, this.aheadMs, now))
        this.check(waiter, this.aheadOf(waiter), now, onHopeless);
    }
    for (; this.checked < this.waiters.length; this.checked++) {
      const waiter = this.waiters[this.checked];
      if (waiter.stage !== 'gone' && this.check(waiter, this.aheadMs, now, onHopeless))
        addDurations(this.aheadMs, waiter);
    }
  }

  /** Returns whether the waiter stays. */
  private check(waiter: Waiter, aheadMs: readonly number[], now: number, onHopeless: OnHopeless): boolean {
    const late = this.lateness(waiter, aheadMs, now);
    if (late) onHopeless(waiter, late.take, late.ms);
    return !late;
  }

  private lateness(waiter: Waiter, aheadMs: readonly number[], now: number): { take: Take; ms: number } | undefined {
    const turns = this.paces.estimate(waiter.buckets, now).map((turn, i) => turn + aheadMs[i]);
    const turn = Math.max(...turns);
    if (turn <= Math.max(now, waiter.deadline) + ESTIMATE_MARGIN_MS) return undefined;
    return { take: waiter.buckets[turns.indexOf(turn)], ms: turn - waiter.deadline };
  }

  private aheadOf(waiter: Waiter): number[] {
    const aheadMs = this.aheadMs.map(() => 0);
    for (const other of this.waiters.slice(this.head, this.indexFor(waiter)))
      if (other.stage !== 'gone') addDurations(aheadMs, other);
    return aheadMs;
  }

  private compact(): void {
    if (this.size * 2 >= this.waiters.length) return;
    this.waiters = this.all();
    [this.head, this.checked, this.overtakers.length] = [0, 0, 0];
    this.aheadMs.fill(0);
  }

  /** Where the waiter is, or belongs. */
  private indexFor(waiter: Waiter): number {
    let [low, high] = [this.head, this.waiters.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.waiters[middle].comesBefore(waiter)) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

function addDurations(sums: number[], { buckets }: Waiter, sign: 1 | -1 = 1): void {
  buckets.forEach((take, i) => (sums[i] += sign * durationOf(take)));
}
