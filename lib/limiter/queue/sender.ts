import { refuses } from '../../core/apply.js';
import type { Wish } from '../../core/claim.js';
import type { Outcome, Peek, Take } from '../../core/operation.js';
import type { Engine } from '../engine.js';
import type { Answer } from './admission.js';
import { InFlight } from './in-flight.js';
import type { Flow, Line, Waiter } from './line.js';
import type { LineTable } from './line-table.js';
import type { RoundTrip } from './round-trip.js';
import type { Sweeper } from './sweeper.js';
import { leadMs } from './timing.js';

/** Sends the queue's takes and polls to the store, and gives each answer to its line. */
export class Sender {
  private readonly inFlight = new Map<Flow, InFlight>();

  constructor(
    private readonly engine: Engine,
    private readonly table: LineTable,
    private readonly sweeper: Sweeper,
    private readonly roundTrip: RoundTrip,
  ) {}

  /** Asks the store for all that the waiter needs. The waiter then either leaves, or comes back to its flow. */
  async sendTakes(waiter: Waiter, parkedIn: Line, sentAt: number): Promise<void> {
    const { flow } = waiter;
    const takes = flow.lines.map((line) => takeFor(waiter, line, sentAt));
    for (const [i, line] of flow.lines.entries()) line.forecast.onSent(takes[i]);

    const giveTurnBack = parkedIn.parked.useTurn(flow);
    flow.dequeue(waiter);
    waiter.stage = 'sent';
    const inFlight = this.retainInFlight(flow);
    const attempt = inFlight.add(waiter);

    const answerDueAt = this.roundTrip.answerDueAt(sentAt);
    const outcomes = await this.engine.apply(takes);
    const now = this.engine.clock.now();
    this.roundTrip.noteAnswer(sentAt, now);

    const answers = flow.lines.map((line, i): Answer => ({ line, take: takes[i], outcome: outcomes[i] }));
    for (const { line, take, outcome } of answers) this.onAnswer(line, take, outcome, sentAt);
    if (outcomes.some(refuses)) {
      inFlight.onRefused(attempt, parkedIn);
      giveTurnBack();
    } else {
      inFlight.onAdmitted(attempt, answers, Math.min(answerDueAt, now));
    }
  }

  /**
   * A poll renews the line's forecast, and its claim for `waiter`. Returns when to call this again. That is Infinity if
   * the poll was sent, because its answer will wake the line.
   */
  pollIfDue(line: Line, waiter: Waiter, now: number): number {
    const { claimKeeper } = line;
    const poll = claimKeeper.pollFor(waiter.demandIn(line), leadMs(waiter, now), wishIn(line, waiter, now), now);
    const dueAt = claimKeeper.dueTimeOf(poll);
    if (dueAt > now) return dueAt;
    void this.sendPoll(line, poll, now);
    return Infinity;
  }

  /** This process has refunded, released, reset or blocked something. That outcome is as good as a poll's. */
  onCorrection(line: Line, outcome: Outcome): void {
    const sentAt = this.engine.clock.now() - this.roundTrip.usualMs;
    this.updateForecast(line, outcome, sentAt);
  }

  private async sendPoll(line: Line, poll: Peek, sentAt: number): Promise<void> {
    line.forecast.onSent(poll);
    const [outcome] = await this.engine.apply([poll]);
    this.onAnswer(line, poll, outcome, sentAt);
  }

  private onAnswer(line: Line, request: Take | Peek, outcome: Outcome, sentAt: number): void {
    line.forecast.onAnswered(request);
    line.claimKeeper.onAnswer(request, outcome, sentAt);
    this.updateForecast(line, outcome, sentAt);
  }

  private updateForecast(line: Line, outcome: Outcome, sentAt: number): void {
    const mayMakeWaitersLate = line.forecast.update(outcome, sentAt);
    if (mayMakeWaitersLate) this.sweeper.add(line);
    line.wake();
  }

  /** An attempt needs its flow until it ends, even if its waiter has gone. */
  private retainInFlight(flow: Flow): InFlight {
    this.table.retainFlow(flow);
    const inFlight = this.inFlight.get(flow) ?? new InFlight(this.engine, () => this.onAttemptEnded(flow));
    this.inFlight.set(flow, inFlight);
    return inFlight;
  }

  private onAttemptEnded(flow: Flow): void {
    if (this.inFlight.get(flow)?.isEmpty) this.inFlight.delete(flow);
    for (const line of flow.lines) line.wake();
    this.table.releaseFlow(flow);
  }
}

function takeFor(waiter: Waiter, line: Line, now: number): Take {
  return line.claimKeeper.takeFor(waiter.demandIn(line), leadMs(waiter, now), wishIn(line, waiter, now), now);
}

/** What the process waits for in this line, if `next` is its next waiter there. */
function wishIn(line: Line, next: Waiter, now: number): Wish {
  const waiter = line.keptAheadOf(next, now) ?? next;
  const { priority } = waiter;
  const { cost } = waiter.demandIn(line);
  const isParkedHere = waiter.flow.parkedIn === line;
  const wanted = line.parked.costAt(priority) + (isParkedHere ? 0 : cost);
  const keptSince = waiter.keepsTurn(now) ? waiter.keptTurn!.since : Infinity;

  // A waiter that is out of time claims nothing, unless there are others behind it.
  const willWait = waiter.deadline > now || wanted > cost;
  return { priority, cost, wanted: willWait ? wanted : 0, keptSince };
}
