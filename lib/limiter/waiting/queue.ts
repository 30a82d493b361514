import type { Take } from '../../core/operation.js';
import { durationOf, type Paces } from './pace.js';
import type { Waiter } from './waiter.js';

/** Our estimate of a turn is late by a reply's delay, so a close call is left to the store. */
const ESTIMATE_MARGIN_MS = 20;

/** The waiters of one line that have no booking yet: highest priority first, then first come, first served. */
export class Queue {
  /** Those that have gone stay here until `compact`, so that cancelling a crowd does not take quadratic time. */
  private waiters: Waiter[] = [];
  private head = 0;
  /** Up to here, turns have been estimated. `aheadMs` is the time that those waiters need in each bucket. */
  private checked = 0;
  private aheadMs: number[] = [];

  constructor(private readonly paces: Paces) {}

  get first(): Waiter | undefined {
    return this.waiters[this.head];
  }

  all(): Waiter[] {
    return this.waiters.slice(this.head);
  }

  add(waiter: Waiter): void {
    let [low, high] = [this.head, this.waiters.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.waiters[middle].comesBefore(waiter)) low = middle + 1;
      else high = middle;
    }
    this.waiters.splice(low, 0, waiter);
    if (low < this.checked) [this.checked, this.aheadMs] = [this.head, []];
  }

  takeFirst(): Waiter {
    const waiter = this.waiters[this.head++];
    if (this.checked >= this.head) waiter.buckets.forEach((take, i) => (this.aheadMs[i] -= durationOf(take)));
    else this.checked = this.head;
    if (this.head * 2 > this.waiters.length) {
      this.waiters = this.all();
      [this.checked, this.head] = [this.checked - this.head, 0];
    }
    return waiter;
  }

  compact(): void {
    this.waiters = this.all().filter(({ stage }) => stage !== 'gone');
    [this.head, this.checked, this.aheadMs] = [0, 0, []];
  }

  /** Finds the new waiters whose turn would be past their deadline, so that they can be told at once. */
  findHopeless(now: number, onHopeless: (waiter: Waiter, take: Take, lateMs: number) => void): void {
    for (; this.checked < this.waiters.length; this.checked++) {
      const waiter = this.waiters[this.checked];
      const turns = this.paces.estimate(waiter.buckets, now).map((turn, i) => turn + (this.aheadMs[i] ?? 0));
      const turn = Math.max(...turns);
      if (turn > Math.max(now, waiter.deadline) + ESTIMATE_MARGIN_MS)
        onHopeless(waiter, waiter.buckets[turns.indexOf(turn)], turn - waiter.deadline);
      else waiter.buckets.forEach((take, i) => (this.aheadMs[i] = (this.aheadMs[i] ?? 0) + durationOf(take)));
    }
  }
}
