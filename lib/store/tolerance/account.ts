import { apply } from '../../core/apply.js';
import { type Id, keptId } from '../../core/id.js';
import { type Outcome, pay, storedAfter } from '../../core/operation.js';
import type { State } from '../../core/state.js';
import type { Tab } from './tab.js';

/** We admit by an answer of Redis for this long. So a block that another process starts holds here after this time. */
export const FRESH_MS = 3000;

/** What this process knows about one caller of a limit with `tolerance`. */
export class Account {
  readonly id: Id;
  /** The state in Redis's last answer, with all that this process has admitted and that answer lacks. */
  estimate: State | undefined;
  /** The tokens of all the tabs that Redis has not confirmed, sent or not. */
  unpaidTokens = 0;
  /** The tab that has not been sent yet. */
  openTab: Tab | undefined;
  private unpaidTabs = 0;
  /** When we sent the last call that Redis has charged, on the process's clock. */
  private askedAt = -Infinity;

  constructor(id: Id) {
    this.id = keptId(id);
  }

  isFresh(now: number): boolean {
    const hasClockSteppedBack = now < this.askedAt;
    return !hasClockSteppedBack && now - this.askedAt < FRESH_MS;
  }

  isNeeded(now: number): boolean {
    return this.unpaidTabs > 0 || this.isFresh(now);
  }

  /** Takes in an answer of Redis, at the moment when it comes. */
  follow(outcome: Outcome): void {
    const { operation, state } = outcome;
    if (operation.type === 'pay') this.removeTab(operation.tokens);

    this.estimate = storedAfter(outcome);
    if (this.unpaidTabs === 0) return;
    const unpaid = pay(operation.rule, operation.id, this.unpaidTokens);
    this.estimate = apply(unpaid, this.estimate, state.at).state;
  }

  /**
   * Takes in how a take or a payment has ended. The age of an answer counts from the question, because a process may be
   * frozen before it reads the answer.
   */
  renew({ taken, degraded }: Outcome, askedAt: number): void {
    if (degraded) this.distrust();
    else if (taken) this.askedAt = askedAt;
  }

  /** The caller's next request is decided by Redis. */
  distrust(): void {
    this.askedAt = -Infinity;
  }

  addTab(tab: Tab): void {
    this.openTab = tab;
    this.unpaidTabs++;
  }

  removeTab(tokens: number): void {
    this.unpaidTabs--;
    // Sums of fractions can leave a little over.
    this.unpaidTokens = this.unpaidTabs === 0 ? 0 : this.unpaidTokens - tokens;
  }
}
