import { type Clock, systemClock } from '../../core/clock.js';
import { type Outcome, pay, type Receipt, type Take } from '../../core/operation.js';
import type { Store } from '../store.js';
import type { Account } from './account.js';
import { Tab } from './tab.js';

/** How long a tab stays open. */
const SEND_AFTER_MS = 5;
/** So many tabs fill one call of the script, so to wait for more would save nothing. */
const SEND_AT_TABS = 96;
/** While Redis is this far behind, requests wait for it. So we never send faster than it can work. */
const MAX_SENT_TABS = 4096;

interface SentTab {
  readonly account: Account;
  readonly tab: Tab;
}

/** Collects what this process has admitted, and pays it to Redis a few milliseconds later. */
export class Payer {
  /** The accounts that have an open tab. */
  private owing: Account[] = [];
  private sentTabs = 0;
  private readonly sending = new Set<Promise<void>>();
  private timer: NodeJS.Timeout | undefined;
  /** When the timer should fire, on the process's clock. */
  private dueAt = Infinity;

  constructor(
    private readonly store: Store,
    private readonly clock: Clock,
  ) {}

  get isBehind(): boolean {
    return this.sentTabs >= MAX_SENT_TABS;
  }

  /** Whether the open tabs cannot wait for our timer: they fill a call, or the event loop has not got to it in time. */
  isDue(now: number): boolean {
    return this.owing.length >= SEND_AT_TABS || now >= this.dueAt;
  }

  /** Puts a take on the caller's tab. Call `sendSoon` afterwards. */
  add(account: Account, take: Take, endsAt: number): Receipt {
    const tab = account.openTab ?? this.openTab(account, take);
    const tokens = take.units / take.rule.unitsPerToken;
    account.unpaidTokens += tokens;
    return tab.add(take, tokens, endsAt);
  }

  sendSoon(now: number): void {
    // A manual clock may jump an hour after this call, and the charge must have the time before that.
    if (this.clock !== systemClock) return this.send();

    if (this.timer) return;
    // The timer keeps the process alive, so that a script that just ends still pays.
    this.timer = setTimeout(this.onTimer, SEND_AFTER_MS);
    this.dueAt = now + SEND_AFTER_MS;
  }

  /** Sends all open tabs. What the store gets after this call, Redis applies after them. */
  send(): void {
    if (this.owing.length === 0) return;
    const now = this.clock.now();
    const due = this.takeDueTabs(now);
    if (due.length === 0) return;

    const payments = due.map(({ tab }) => pay(tab.target.rule, tab.target.id, tab.tokens));
    this.sentTabs += due.length;
    const sending = this.store.apply(payments).then((outcomes) => {
      this.sending.delete(sending);
      this.sentTabs -= due.length;
      due.forEach((sent, i) => closeTab(sent, outcomes[i], now));
    });
    this.sending.add(sending);
  }

  /** Resolves once Redis has all that was admitted so far. In an outage, that has become a debt by then. */
  async payAll(): Promise<void> {
    clearTimeout(this.timer);
    this.onTimer();
    await Promise.all(this.sending);
  }

  private readonly onTimer = (): void => {
    this.timer = undefined;
    this.dueAt = Infinity;
    this.send();
  };

  /** A settle or a refund must follow its payment, and a response may be waiting for it. */
  private readonly onAwaited = (): void => this.send();

  private openTab(account: Account, take: Take): Tab {
    const tab = new Tab(take, this.onAwaited);
    account.addTab(tab);
    this.owing.push(account);
    return tab;
  }

  /** If the process was frozen, a quota's period may have ended. The next period must not pay for that one. */
  private takeDueTabs(now: number): SentTab[] {
    const due: SentTab[] = [];
    for (const account of this.owing) {
      const tab = account.openTab!;
      account.openTab = undefined;
      if (now < tab.endsAt) due.push({ account, tab });
      else dropTab({ account, tab });
    }
    this.owing = [];
    return due;
  }
}

function closeTab({ account, tab }: SentTab, payment: Outcome, sentAt: number): void {
  // The account has followed an answer of Redis already. Without one, the tab is now a debt of the outage.
  if (payment.degraded) account.removeTab(tab.tokens);
  account.renew(payment, sentAt);
  tab.close(payment);
}

function dropTab({ account, tab }: SentTab): void {
  account.removeTab(tab.tokens);
  account.distrust();
  tab.close(undefined);
}
