import type { Outcome, Receipt, Target } from '../../core/operation.js';

/** What this process has admitted for one caller in a few milliseconds. Redis gets it as one payment. */
export class Tab {
  tokens = 0;
  /** When its use no longer counts, on the process's clock. */
  endsAt = Infinity;
  private isClosed = false;
  private payment: Outcome | undefined;
  private onClosed: (() => void)[] | undefined;

  /**
   * @param target Its rule is that of the latest take.
   * @param onAwaited Called when someone starts to wait for the payment.
   */
  constructor(
    public target: Target,
    private readonly onAwaited: () => void,
  ) {}

  /** Returns the receipt for these tokens. */
  add(target: Target, tokens: number, endsAt: number): Receipt {
    const receipt = new TabReceipt(this, this.tokens);
    this.target = target;
    this.tokens += tokens;
    this.endsAt = endsAt;
    return receipt;
  }

  /** @param payment Undefined if the tab needed none. */
  close(payment: Outcome | undefined): void {
    this.isClosed = true;
    this.payment = payment;
    this.onClosed?.forEach((listener) => listener());
  }

  /** Resolves with what `close` gets. Few tabs are asked, so only those make a promise. */
  async paid(): Promise<Outcome | undefined> {
    if (this.isClosed) return this.payment;
    await new Promise<void>((resolve) => {
      this.onClosed ??= [];
      this.onClosed.push(resolve);
      this.onAwaited();
    });
    return this.payment;
  }
}

class TabReceipt implements Receipt {
  /** @param tokensAhead The tokens that were on the tab before this take. */
  constructor(
    private readonly tab: Tab,
    private readonly tokensAhead: number,
  ) {}

  async confirmed(): Promise<Outcome | undefined> {
    const payment = await this.tab.paid();
    if (!payment) return undefined;
    const unitsAhead = payment.operation.rule.round(this.tokensAhead);
    return { ...payment, added: payment.added - unitsAhead };
  }
}
