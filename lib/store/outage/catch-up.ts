import { type Id, IdMap } from '../../core/id.js';
import { inSteps } from '../../core/in-steps.js';
import type { Operation } from '../../core/operation.js';
import { type RemoteStore, rethrow } from '../remote-store.js';
import type { Unreachable } from '../store.js';
import { repaymentOf } from './debts.js';
import type { LocalLimiter } from './local-limiter.js';
import type { Recovery, Restore } from './recovery.js';

/** A server can reject a call and still count as up. Without a pause, we would try again in a tight loop. */
const RETRY_AFTER_MS = 100;

/**
 * Sends Redis what it has missed about an id: first a restore, if it has lost data, and then the repayment of our debt.
 * Redis applies them in the order that they are sent, so neither waits for an answer. What fails is tried again.
 */
export class CatchUp {
  /** How many repayments are on their way for each id. */
  private readonly repayments = new IdMap<number>();
  private lastPass: Promise<void> = Promise.resolve();
  private isPassWaiting = false;

  constructor(
    private readonly remote: RemoteStore,
    private readonly recovery: Recovery,
    private readonly local: LocalLimiter,
  ) {}

  get isNeeded(): boolean {
    return this.local.debts.size > 0 || this.recovery.isUnderWay;
  }

  /**
   * For all the ids whose server is up. A Cluster calls this after each attempt to connect, and each pass keeps a list of
   * all the ids. So only one pass runs at a time, and the calls that come meanwhile share the next one.
   */
  sendAll(): Promise<void> {
    if (this.isPassWaiting) return this.lastPass;
    this.isPassWaiting = true;
    this.lastPass = this.lastPass.then(() => this.runPass());
    return this.lastPass;
  }

  async send(id: Id): Promise<void> {
    if (!this.remote.reaches(id)) return;
    const restore = this.recovery.takeOut(id, this.local.debts.get(id)?.rule);
    await Promise.all([this.restore(restore), this.repay(id)]);
  }

  /** For the id of an operation that is sent next. */
  sendBefore(operation: Operation): void {
    if (!this.remote.reaches(operation.id)) return;
    void this.restore(this.recovery.takeOutBefore(operation));
    void this.repay(operation.id);
  }

  restoreIfLost(operation: Operation): void {
    if (this.recovery.isLost(operation.id)) void this.restore(this.recovery.takeOutBefore(operation));
  }

  /** It goes in steps, so that live requests do not queue behind all the ids. */
  private async runPass(): Promise<void> {
    this.isPassWaiting = false;
    const sendIfUp = (id: Id): unknown => this.remote.reaches(id) && this.send(id);
    await inSteps(await this.recovery.lostIds(), sendIfUp);
    await inSteps(this.local.debts.ids(), sendIfUp);
  }

  private async restore(restore: Restore | undefined): Promise<void> {
    if (!restore) return;
    try {
      await this.remote.apply([restore], rethrow);
    } catch {
      this.recovery.putBack(restore);
      this.retryLater(restore.id);
    }
  }

  private async repay(id: Id): Promise<void> {
    const debt = this.local.takeOutDebt(id);
    if (!debt) return;
    const repayment = repaymentOf(id, debt);

    this.beginRepayment(id);
    try {
      if (repayment) await this.remote.apply([repayment], rethrow);
      this.endRepayment(id);
    } catch (failure) {
      // A late reply can take long, and the other ids must not wait for it.
      void this.local.putBack(id, debt, (failure as Unreachable).late).then(() => {
        this.endRepayment(id);
        this.retryLater(id);
      });
    }
  }

  private beginRepayment(id: Id): void {
    const onTheirWay = this.repayments.get(id) ?? 0;
    this.repayments.set(id, onTheirWay + 1);
  }

  /** We keep the local state while another repayment may still fail. Without it, the caller would get a new share. */
  private endRepayment(id: Id): void {
    const onTheirWay = this.repayments.get(id)! - 1;
    if (onTheirWay > 0) {
      this.repayments.set(id, onTheirWay);
    } else {
      this.repayments.delete(id);
      this.local.forgetIfRepaid(id);
    }
  }

  /** If the server is down, `sendAll` runs when it is back. */
  private retryLater(id: Id): void {
    if (this.remote.reaches(id)) setTimeout(() => void this.send(id), RETRY_AFTER_MS).unref();
  }
}
