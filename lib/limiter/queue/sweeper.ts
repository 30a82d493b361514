import type { Clock } from '../../core/clock.js';
import type { Id } from '../../core/id.js';
import { addCosts, costIn, type Costs, type Flow, type Line } from './line.js';
import type { LineTable } from './line-table.js';
import { tooLate } from './refusals.js';
import { refuseOrSeat } from './seats.js';
import type { TaskRunner } from './task-runner.js';

/**
 * The dispatcher looks only at a line's next waiter. But a block, an override or the store's first answer can show that
 * others will be too late. The sweeper then goes through all the line's waiters, and refuses those.
 *
 * There may be very many, so the sweep is a generator. Each `yield` ends one task, and lets other work run.
 */
export class Sweeper {
  /** Lines, and the tags of limits whose lines are all due. A line that is added twice meanwhile is swept once. */
  private readonly due = new Set<Line | string>();
  private sweep: Generator<void> | undefined;

  constructor(
    private readonly table: LineTable,
    private readonly tasks: TaskRunner,
    private readonly clock: Clock,
  ) {}

  add(lineOrTag: Line | string): void {
    this.due.add(lineOrTag);
    this.sweep ??= this.sweepAllDue();
    this.tasks.add(this.step);
  }

  /** @param target An id, or the tag of a limit if the override is for all its keys. */
  afterOverride(target: Id | string): void {
    const { lines } = this.table;
    if (typeof target === 'string') {
      for (const tag of lines.tagsUnder(target)) this.add(tag);
      return;
    }
    for (const tag of lines.tagsUnder(target.limit)) {
      const line = lines.get({ limit: tag, caller: target.caller });
      if (line) this.add(line);
    }
  }

  private readonly step = (): void => {
    const { done } = this.sweep!.next();
    if (done) this.sweep = undefined;
    else this.tasks.add(this.step);
  };

  private *sweepAllDue(): Generator<void> {
    for (const lineOrTag of this.due) {
      this.due.delete(lineOrTag);
      const lines = typeof lineOrTag === 'string' ? this.table.lines.valuesOf(lineOrTag) : [lineOrTag];
      for (const line of lines) yield* this.sweepLine(line);
    }
  }

  private *sweepLine(line: Line): Generator<void> {
    for (const flow of line.flows) {
      // An override can also make a turn come sooner.
      flow.parkedIn?.wake();
      yield* this.sweepDelayed(flow, line);
      yield* this.sweepQueued(flow);
      yield;
    }
  }

  /** These waiters have their turns already, so only a block can make them late. */
  private *sweepDelayed(flow: Flow, line: Line): Generator<void> {
    for (const waiter of flow.delayed ?? []) {
      const isBlockedTooLong = line.forecast.unblockedAt > waiter.deadline;
      if (isBlockedTooLong) waiter.refuse(tooLate(waiter, flow.queuedCosts, this.clock.now()));
      yield;
    }
  }

  private *sweepQueued(flow: Flow): Generator<void> {
    // What all the waiters cost that were ever before the one we look at. Those that have left since are no longer ahead.
    const everAhead = new Map(flow.dequeuedCosts);
    for (const waiter of flow.queued.toSorted()) {
      if (waiter.stage === 'queued') refuseOrSeat(waiter, subtract(everAhead, flow.dequeuedCosts), this.clock.now());
      addCosts(everAhead, waiter);
      yield;
    }
  }
}

/** No result is below 0. */
function subtract(costs: Costs, removed: Costs): Costs {
  const left = new Map<Line, number>();
  for (const [line, cost] of costs) left.set(line, Math.max(0, cost - costIn(removed, line)));
  return left;
}
