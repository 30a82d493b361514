import { type Id, IdMap } from '../../core/id.js';
import { inSteps } from '../../core/in-steps.js';
import type { DataLoss } from '../remote-store.js';
import type { LastSeen } from './last-seen.js';

/**
 * Finds the ids whose state a server may have lost. There may be very many, so it goes in steps, while requests go on.
 * A request replaces the state that we last saw, so its id must be checked first, out of turn.
 */
export class LossSearch {
  /** What we have seen of these ids since their check is from after the loss, so they must not be checked again. */
  private readonly checkedEarly = new IdMap<true>();

  constructor(
    private readonly loss: DataLoss,
    private readonly lastSeen: LastSeen,
    private readonly lost: { has(id: Id): boolean; add(id: Id): void },
  ) {}

  run(): Promise<void> {
    return inSteps(this.lastSeen.entries(), ({ id }) => this.check(id));
  }

  /** Call it before an id is used. */
  checkEarly(id: Id): void {
    this.check(id);
    this.checkedEarly.set(id, true);
  }

  private check(id: Id): void {
    if (this.checkedEarly.has(id)) return;
    const isLeftFromEarlierLoss = this.lost.has(id);
    const needsRestore = isLeftFromEarlierLoss || this.wasSeenInGap(id);
    if (needsRestore && this.loss.isAffected(id)) this.lost.add(id);
  }

  /** The server still has what is older. And to restore what we saw after its return would count that use twice. */
  private wasSeenInGap(id: Id): boolean {
    const entry = this.lastSeen.entryOf(id);
    if (!entry) return false;

    // The first two times are on the process's clock, and the other two on the server's.
    const isNewerThanServerData = entry.savedAt >= this.loss.since;
    const isFromBeforeReturn = entry.state.at < this.loss.until;
    return isNewerThanServerData && isFromBeforeReturn;
  }
}
