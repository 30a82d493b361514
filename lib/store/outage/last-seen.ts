import type { Clock } from '../../core/clock.js';
import type { Id } from '../../core/id.js';
import { inSteps } from '../../core/in-steps.js';
import type { Outcome } from '../../core/operation.js';
import type { State } from '../../core/state.js';
import type { Entry } from '../memory/rows.js';
import { StateTable } from '../memory/state-table.js';
import type { RemoteStore } from '../remote-store.js';

const STICKY_AFTER_STREAK = 16;
/** Another process may remember the use or the block from before a reset, an unblock or a credit, for as long as that lasts. */
const LOWERED_STATE_KEPT_MS = 366 * 86_400_000;
const ROUNDING_MARGIN_UNITS = 1;

/**
 * What this process last saw in Redis for each id. An outage starts from it, and a restore sends it back to Redis.
 *
 * It also counts each caller's *streak*: the requests in a row with no use through another process between them.
 */
export class LastSeen {
  /** The mark of each state is its streak. */
  private readonly table: StateTable;

  constructor(
    private readonly clock: Clock,
    private readonly remote: Pick<RemoteStore, 'processes' | 'clockOffset'>,
  ) {
    this.table = new StateTable(clock);
  }

  get isEmpty(): boolean {
    return this.table.size === 0;
  }

  record(outcome: Outcome, now: number): void {
    const { type, id, rule } = outcome.operation;
    if (type === 'read') return;
    const entry = this.table.get(id);
    const streak = entry ? this.streakAfter(outcome, entry) : 0;

    // A streak must outlive the level, or a caller who stays well under the limit would never build one.
    const streakMs = streak > 0 ? rule.lifetimeMs(outcome.state) * this.remote.processes : 0;
    // Even an empty state must outlive the older ones, or another process would restore one of those in its place.
    const previousMs = entry ? entry.expiresAt - now : 0;
    const olderStatesMs = hasLowered(outcome) ? LOWERED_STATE_KEPT_MS : previousMs;

    const keepMs = Math.max(streakMs, olderStatesMs);
    this.table.save(entry, outcome, now, streak, keepMs);
  }

  /** The state is dated by our present estimate of Redis's clock, as local states are. */
  get(id: Id): State | undefined {
    return this.table.stateOf(id, this.remote.clockOffset);
  }

  /** The entry's state has the time that Redis itself gave it. */
  entryOf(id: Id): Entry | undefined {
    return this.table.get(id);
  }

  /** Whether this caller's recent requests all came through this process. Such a caller gets the whole limit here. */
  isStickyCaller(id: Id): boolean {
    const streak = this.table.get(id)?.mark ?? 0;
    return streak >= STICKY_AFTER_STREAK;
  }

  /** The entries whose ids start with this tag, or all. */
  entries(tag?: string): Iterable<Entry> {
    return this.table.entries(tag);
  }

  /** Forgets what we have seen of these ids until now. It goes in steps. */
  forget(isAffected: (id: Id) => boolean): Promise<void> {
    const now = this.clock.now();
    return inSteps(this.table.entries(), ({ id, savedAt }) => {
      if (savedAt <= now && isAffected(id)) this.table.delete(id);
    });
  }

  clear(): void {
    this.table.clear();
  }

  private streakAfter(outcome: Outcome, previous: Entry): number {
    const { rule } = outcome.operation;
    const { state: seen, mark: streak } = previous;
    const now = outcome.state.at;

    const expectedLevel = rule.levelAt(seen, now);
    const foundUnits = outcome.used - outcome.added;
    const wasUsedElsewhere = foundUnits > rule.round(expectedLevel) + ROUNDING_MARGIN_UNITS;
    if (wasUsedElsewhere) return 0;

    // If the level has been 0 for most of the time, use through other processes may have come and gone unseen.
    const canTell = expectedLevel > 0 || rule.remainderOf(seen.level * this.remote.processes, seen.at, now) > 0;
    return outcome.taken && canTell ? streak + 1 : streak;
  }
}

function hasLowered({ operation, changed, added }: Outcome): boolean {
  if (!changed) return false;
  return operation.type === 'reset' || operation.type === 'unblock' || (operation.type === 'adjust' && added < 0);
}
