import type { Clock } from '../../core/clock.js';
import type { Id } from '../../core/id.js';
import type { Outcome } from '../../core/operation.js';
import type { State } from '../../core/state.js';
import type { Entry } from '../memory/rows.js';
import { StateTable } from '../memory/state-table.js';
import type { RemoteStore } from '../remote-store.js';

/** After this many requests with no use by another process between them, a caller counts as ours alone. */
const SOLE_AFTER = 16;
/** Another process may remember the use or the block from before a reset or a credit for as long as that lasts. */
const CORRECTION_KEPT_MS = 366 * 86_400_000;

/** What this process last saw in Redis for each caller. */
export class LastSeen {
  /** An entry's mark counts the requests in a row that came only through this process. */
  private readonly table: StateTable;

  constructor(
    clock: Clock,
    private readonly remote: Pick<RemoteStore, 'processes' | 'clockOffset'>,
  ) {
    this.table = new StateTable(clock);
  }

  record(outcome: Outcome, now: number): void {
    const { type, id, rule } = outcome.operation;
    const entry = this.table.get(id);
    const streak = entry ? this.streakAfter(outcome, entry) : 0;
    // A streak must outlive the level, or a caller who stays well under the limit would never build one.
    const streakMs = streak > 0 ? rule.lifetimeMs(outcome.state) * this.remote.processes : 0;
    // An empty state must be kept too, or an older one that another process saw would be restored in its place.
    const isLowered = outcome.changed && (type === 'reset' || (type === 'adjust' && outcome.added < 0));
    const olderMs = isLowered ? CORRECTION_KEPT_MS : entry ? entry.expiresAt - now : 0;
    this.table.save(entry, outcome, now, streak, Math.max(streakMs, olderMs));
  }

  get(id: Id): State | undefined {
    return this.table.stateOf(id, this.remote.clockOffset);
  }

  /** Whether this caller's recent requests all came through this process. */
  isSoleCaller(id: Id): boolean {
    return (this.table.get(id)?.mark ?? 0) >= SOLE_AFTER;
  }

  /** Its state is dated on Redis's clock. */
  entryOf(id: Id): Entry | undefined {
    return this.table.get(id);
  }

  idsSeenSince(time: number): Id[] {
    return this.table.idsSavedSince(time);
  }

  forget(isAffected: (id: Id) => boolean): void {
    for (const id of this.table.idsSavedSince(-Infinity)) if (isAffected(id)) this.table.delete(id);
  }

  clear(): void {
    this.table.clear();
  }

  private streakAfter({ operation: { rule }, used, added, state: { at }, taken }: Outcome, before: Entry): number {
    const { state } = before;
    const { level, at: since } = state;
    const expected = rule.levelAt(state, at);
    // The margin is for rounding.
    if (used - added > rule.round(expected) + 1) return 0;
    // If the level has been 0 for most of the time, other processes' use may have come and gone unseen.
    const canTell = expected > 0 || rule.remainderOf(level * this.remote.processes, since, at) > 0;
    return taken && canTell ? before.mark + 1 : before.mark;
  }
}
