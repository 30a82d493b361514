import type { CallerState } from '../index.js';
import type { Count, Excerpt } from './protocol.js';
import { toCount } from './views.js';

const SIZE = 10;

/** Keeps the few callers with the highest scores above 0, and counts all who have one. */
export class Top {
  private best: CallerState[] = [];
  private total = 0;

  constructor(private readonly scoreOf: (caller: CallerState) => number) {}

  add(caller: CallerState): void {
    const score = this.scoreOf(caller);
    if (score <= 0) return;
    this.total++;
    if (this.best.length === SIZE && score <= this.scoreOf(this.best[SIZE - 1])) return;
    // A scan may give a caller twice.
    const others = this.best.filter((other) => !isSame(other, caller));
    if (others.length < this.best.length) this.total--;
    this.best = [...others, caller].sort((a, b) => this.scoreOf(b) - this.scoreOf(a)).slice(0, SIZE);
  }

  toExcerpt(): Excerpt<Count> {
    return { items: this.best.map(toCount), total: this.total };
  }
}

function isSame(a: CallerState, b: CallerState): boolean {
  return a.handler === b.handler && a.id.toString() === b.id.toString();
}
