import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import { applyCharges, emptyBucket, type Outcome } from '../bucket/arithmetic.js';
import type { Charge } from '../bucket/charge.js';
import type { Clock } from '../bucket/clock.js';
import { LocalLedger } from './local-ledger.js';
import { type Done, type HealthListener, type RemoteStore, type Store, Unreachable } from './store.js';

export interface OutageSettings {
  readonly onOutage: 'local' | 'allow' | 'deny';
  readonly instances: number;
  readonly clock: Clock;
}

/** Debts go out a few at a time, so that live requests do not queue behind all of them. */
const REPAYMENTS_AT_ONCE = 512;
/** A loop of calls that are all answered at once would never let the process hear that Redis is back. */
const ANSWERS_PER_TURN = 1024;
const KNOWN_OUTAGE = new Unreachable('Redis is out of reach');

/** Answers for a remote store while it is out of reach, and settles up afterwards. */
export class OutageStore implements Store {
  private readonly ledger: LocalLedger | undefined;
  private answered = 0;
  private nextTurn: Promise<void> | undefined;

  constructor(
    private readonly remote: RemoteStore,
    private readonly settings: OutageSettings,
    onHealth: HealthListener,
  ) {
    if (settings.onOutage === 'local') this.ledger = new LocalLedger(settings.clock, settings.instances);
    remote.onHealth = (cause) => {
      void this.repayAll();
      onHealth(cause);
    };
  }

  apply(charges: readonly Charge[], done: Done): void {
    if (!this.remote.reaches(charges[0].id)) return this.answerHere(charges, KNOWN_OUTAGE, done);
    // Calls reach Redis in order, so a caller's debt is there before their next request.
    if (this.ledger?.debts.size) for (const { id } of charges) void this.repay(id);
    this.remote.apply(charges, (result) =>
      Array.isArray(result) ? done(this.observe(result)) : this.answerHere(charges, result, done),
    );
  }

  open(): Promise<void> {
    return this.remote.open();
  }

  async close(): Promise<void> {
    await this.repayAll();
    await this.remote.close();
    this.ledger?.clear();
  }

  private observe(outcomes: Outcome[]): Outcome[] {
    for (const outcome of outcomes) this.ledger?.observe(outcome);
    return outcomes;
  }

  private answerHere(charges: readonly Charge[], error: Unreachable, done: Done): void {
    const result = this.standIn(charges, error);
    if (++this.answered <= ANSWERS_PER_TURN) return done(result);
    this.nextTurn ??= nextTurnOfTheLoop().then(() => {
      this.answered = 0;
      this.nextTurn = undefined;
    });
    void this.nextTurn.then(() => done(result));
  }

  private standIn(charges: readonly Charge[], error: Unreachable): Outcome[] | Unreachable {
    // Noting it here is no promise that Redis gets it: the process may end first.
    if (charges[0].durable) return error;
    const outcomes = this.ledger?.decide(charges, error.inDoubt) ?? this.decideBlindly(charges);
    for (const outcome of outcomes) outcome.degraded = true;
    return outcomes;
  }

  /** Nothing is counted, so nothing is marked as taken, and nothing will be given back. */
  private decideBlindly(charges: readonly Charge[]): Outcome[] {
    const refusal = this.settings.onOutage === 'deny' ? 'unavailable' : undefined;
    return applyCharges(charges, charges.map(emptyBucket), this.settings.clock.now()).map((outcome) => ({
      ...outcome,
      reason: outcome.reason === 'too-costly' ? outcome.reason : refusal,
      taken: false,
    }));
  }

  private async repayAll(): Promise<void> {
    const ids = [...(this.ledger?.debts.keys() ?? [])];
    for (let i = 0; i < ids.length; i += REPAYMENTS_AT_ONCE) {
      await Promise.all(ids.slice(i, i + REPAYMENTS_AT_ONCE).map((id) => this.repay(id)));
    }
  }

  private repay(id: string): Promise<void> | undefined {
    const payment = this.remote.reaches(id) && this.ledger?.withdraw(id);
    if (!payment) return undefined;
    return new Promise((resolve) => {
      this.remote.apply([payment], (result) => {
        if (Array.isArray(result)) this.observe(result);
        else this.ledger?.restore(payment, result.inDoubt);
        resolve();
      });
    });
  }
}
