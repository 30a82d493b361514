import { apply } from '../../core/apply.js';
import type { Clock } from '../../core/clock.js';
import { adjust, type Restore } from '../../core/operation.js';
import type { Outcome, State } from '../../core/state.js';
import { StateTable } from '../memory/state-table.js';
import type { RemoteStore } from '../remote-store.js';

/** After this many requests with no use by another process between them, a caller counts as ours alone. */
const SOLE_AFTER = 16;

/** What this process last saw in Redis for each caller. */
export class LastSeen {
  /** Ids that Redis has lost, and that we have yet to restore. */
  readonly lost = new Set<string>();
  /** A row's mark counts the requests in a row that came only through this process. */
  private readonly table: StateTable;

  constructor(
    private readonly clock: Clock,
    private readonly remote: Pick<RemoteStore, 'processes' | 'clockOffset'>,
  ) {
    this.table = new StateTable(clock, (id) => this.lost.delete(id));
  }

  record(outcome: Outcome, now: number): void {
    const row = this.table.find(outcome.operation.id);
    const streak = row === undefined ? 0 : this.streakAfter(outcome, row);
    // A streak must outlive the level, or a caller who stays well under the limit would never build one.
    const keepMs = streak > 0 ? outcome.operation.rule.lifetimeMs(outcome) * this.remote.processes : 0;
    this.table.save(row, outcome, now, streak, keepMs);
  }

  get(id: string): State | undefined {
    return this.table.get(id, this.remote.clockOffset);
  }

  /** Whether this caller's recent requests all came through this process. */
  isSoleCaller(id: string): boolean {
    const row = this.table.find(id);
    return row !== undefined && this.table.markAt(row) >= SOLE_AFTER;
  }

  markLost(isAffected: (id: string) => boolean, since: number): void {
    for (const id of this.table.idsSavedSince(since)) if (isAffected(id)) this.lost.add(id);
  }

  /** If Redis has lost this id, the operation that restores it. */
  takeRestore(id: string): Restore | undefined {
    const row = this.lost.delete(id) ? this.table.find(id) : undefined;
    if (row === undefined) return undefined;
    const [rule, { clockOffset }] = [this.table.ruleAt(row), this.remote];
    const left = apply(adjust(rule, id, 0), this.table.stateAt(row, clockOffset), this.clock.now() + clockOffset);
    // Leases come back when their holders renew them.
    const units = left.leases ? 0 : left.used;
    if (units === 0 && left.blockedMs === 0) return undefined;
    return { type: 'restore', rule, id, units, blockMs: left.blockedMs };
  }

  forget(isAffected: (id: string) => boolean): void {
    for (const id of this.table.idsSavedSince(-Infinity)) if (isAffected(id)) this.table.delete(id);
  }

  clear(): void {
    this.table.clear();
  }

  private streakAfter({ operation: { rule }, used, added, at, taken }: Outcome, row: number): number {
    const [level, since, streak] = [this.table.levelAt(row), this.table.storeTimeAt(row), this.table.markAt(row)];
    const expected = rule.remainderOf(level, since, at);
    // The margin is for rounding.
    if (used - added > rule.round(expected) + 1) return 0;
    // If the level has been 0 for most of the time, other processes' use may have come and gone unseen.
    const canTell = expected > 0 || rule.remainderOf(level * this.remote.processes, since, at) > 0;
    return taken && canTell ? streak + 1 : streak;
  }
}
