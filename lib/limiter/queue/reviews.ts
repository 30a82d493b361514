import type { Clock } from '../../core/clock.js';
import type { IdMap } from '../../core/id.js';
import type { Chores } from './chores.js';
import type { Lane, Line } from './line.js';
import { letWait, tooLate } from './refusals.js';

/**
 * After news such as a block or an override, rejects the calls that can no longer be served in time. It looks at one
 * call in each chore, and at the same line only once for any amount of news that has come meanwhile.
 */
export class Reviews {
  /** Lines, and the tags of limits whose lines are all due. */
  private readonly due = new Set<Line | string>();
  private steps: Generator<void> | undefined;

  constructor(
    private readonly lines: IdMap<Line>,
    private readonly chores: Chores,
    private readonly clock: Clock,
  ) {}

  add(subject: Line | string): void {
    this.due.add(subject);
    this.steps ??= this.reviewAll();
    this.chores.add(this.step);
  }

  private readonly step = (): void => {
    if (this.steps!.next().done) this.steps = undefined;
    else this.chores.add(this.step);
  };

  private *reviewAll(): Generator<void> {
    for (const subject of this.due) {
      this.due.delete(subject);
      const lines = typeof subject === 'string' ? this.lines.valuesOf(subject) : [subject];
      for (const line of lines) {
        for (const lane of line.lanes) {
          if (lane.parkedIn) this.chores.add(lane.parkedIn.chore);
          yield* this.reviewSleepers(lane, line);
          yield* this.reviewQueued(lane);
          yield;
        }
      }
    }
  }

  /** They have their turns already, so only a block can make them late. */
  private *reviewSleepers(lane: Lane, line: Line): Generator<void> {
    for (const waiter of lane.sleepers ?? []) {
      if (line.forecast.unblockedAt > waiter.deadline) waiter.finish(tooLate(waiter, lane.costs, this.clock.now()));
      yield;
    }
  }

  private *reviewQueued(lane: Lane): Generator<void> {
    // A call that leaves the lane meanwhile is no longer ahead of anybody.
    const passedCosts = [...lane.removedCosts];
    for (const waiter of lane.queued.toSorted()) {
      if (waiter.stage === 'queued') {
        const now = this.clock.now();
        const costsAhead = passedCosts.map((passed, i) => Math.max(0, passed - lane.removedCosts[i]));
        const refusal = letWait(waiter, costsAhead, now);
        if (refusal) waiter.finish(refusal);
      }
      for (const [i, { cost }] of waiter.demands.entries()) passedCosts[i] += cost;
      yield;
    }
  }
}
