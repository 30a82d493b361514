import type { RestoreAction } from '../../core/action.js';
import { apply } from '../../core/apply.js';
import type { Clock } from '../../core/clock.js';
import { type Id, IdMap } from '../../core/id.js';
import { adjust, type Operation, type Outcome } from '../../core/operation.js';
import type { State } from '../../core/state.js';
import type { Entry } from '../memory/rows.js';
import { StateTable } from '../memory/state-table.js';
import type { RemoteStore } from '../remote-store.js';

/** After this many requests with no use by another process between them, a caller counts as ours alone. */
const SOLE_AFTER = 16;

/** What this process last saw in Redis for each caller. */
export class LastSeen {
  /** Ids that Redis has lost, and that we have yet to restore. */
  readonly lost = new IdMap<true>();
  /** An entry's mark counts the requests in a row that came only through this process. */
  private readonly table: StateTable;

  constructor(
    private readonly clock: Clock,
    private readonly remote: Pick<RemoteStore, 'processes' | 'clockOffset'>,
  ) {
    this.table = new StateTable(clock, (id) => this.lost.delete(id));
  }

  record(outcome: Outcome, now: number): void {
    const { id, rule } = outcome.operation;
    const entry = this.table.get(id);
    const streak = entry ? this.streakAfter(outcome, entry) : 0;
    // A streak must outlive the level, or a caller who stays well under the limit would never build one.
    const keepMs = streak > 0 ? rule.lifetimeMs(outcome.state) * this.remote.processes : 0;
    this.table.save(entry, outcome, now, streak, keepMs);
  }

  get(id: Id): State | undefined {
    return this.table.stateOf(id, this.remote.clockOffset);
  }

  /** Whether this caller's recent requests all came through this process. */
  isSoleCaller(id: Id): boolean {
    return (this.table.get(id)?.mark ?? 0) >= SOLE_AFTER;
  }

  markLost(isAffected: (id: Id) => boolean, since: number): void {
    for (const id of this.table.idsSavedSince(since)) if (isAffected(id)) this.lost.set(id, true);
  }

  /** If Redis has lost this id, the operation that restores it. */
  takeRestore(id: Id): Operation<RestoreAction> | undefined {
    const rule = this.lost.delete(id) && this.table.get(id)?.rule;
    if (!rule) return undefined;
    const { used, state } = apply(adjust(rule, id, 0), this.get(id), this.clock.now() + this.remote.clockOffset);
    // Leases come back when their holders renew them.
    const units = rule.holdsSlots ? 0 : used;
    if (units === 0 && state.blockedMs === 0) return undefined;
    return { type: 'restore', rule, id, units, blockMs: state.blockedMs };
  }

  forget(isAffected: (id: Id) => boolean): void {
    for (const id of this.table.idsSavedSince(-Infinity)) if (isAffected(id)) this.table.delete(id);
  }

  clear(): void {
    this.table.clear();
  }

  private streakAfter({ operation: { rule }, used, added, state: { at }, taken }: Outcome, before: Entry): number {
    const { level, at: since } = before.state;
    const expected = rule.remainderOf(level, since, at);
    // The margin is for rounding.
    if (used - added > rule.round(expected) + 1) return 0;
    // If the level has been 0 for most of the time, other processes' use may have come and gone unseen.
    const canTell = expected > 0 || rule.remainderOf(level * this.remote.processes, since, at) > 0;
    return taken && canTell ? before.mark + 1 : before.mark;
  }
}
