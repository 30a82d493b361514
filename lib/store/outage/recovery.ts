import type { RestoreAction, ServerReturn } from '../../core/action.js';
import { type Id, IdMap } from '../../core/id.js';
import type { Operation, Target } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import type { Entry } from '../memory/rows.js';
import type { DataLoss } from '../remote-store.js';
import type { LastSeen } from './last-seen.js';
import { LossSearch } from './loss-search.js';

export type Restore = Operation<RestoreAction>;

const NO_STATE = Buffer.alloc(0);
/** The `seenAt` of a restore that loses to every state that another process saw. */
const BEFORE_ALL = -Infinity;
/** The `seenAt` of a restore that wins over all of them. */
const AFTER_ALL = Infinity;
/** Beyond this many ids, a restore is sent again before each use of its id. That does no harm. */
const MAX_SENT = 250_000;

/**
 * Says which restores to send after Redis has come back with older data or none. catch-up.ts sends them.
 * For the whole story with an example, read redis/lua/restore.ts first.
 *
 * redis/registry.ts notices the loss, in each process. Each one then sends the states that it last saw. For each id,
 * Redis keeps the newest of those, and adds the use since its return.
 *
 * To tell that use from older use, Redis must note what it has before anybody adds to it. So while the recovery lasts,
 * a restore goes before our first use of every id. If we have no state to give, that restore is empty.
 *
 * This is only about states. limiter/overrides/copy.ts writes lost overrides back, and ../lease-keeper.store.ts slots.
 */
export class Recovery {
  /** The ids whose last seen state we have yet to send, and how their server came back. */
  private readonly lost = new IdMap<ServerReturn>();
  /** The ids that have had their restore. */
  private readonly sent = new IdMap<true>();
  /** The losses that the processes are still recovering from, newest first. */
  private losses: DataLoss[] = [];
  /** The searches that are still adding to `lost`, oldest first, and the promise of each one's end. */
  private readonly searches = new Map<LossSearch, Promise<unknown>>();

  constructor(private readonly lastSeen: LastSeen) {}

  get isUnderWay(): boolean {
    return this.losses.length > 0 || this.lost.size > 0 || this.searches.size > 0;
  }

  async lostIds(): Promise<Iterable<Id>> {
    await Promise.all(this.searches.values());
    return this.lost.ids();
  }

  isLost(id: Id): boolean {
    this.checkEarly(id);
    return this.lost.size > 0 && this.lost.has(id);
  }

  begin(loss: DataLoss): void {
    const serverReturn = returnOf(loss);
    const search = new LossSearch(loss, this.lastSeen, {
      has: (id) => this.lost.has(id),
      add: (id) => this.lost.set(id, serverReturn),
    });
    const ended = search.run().then(() => this.searches.delete(search));
    this.searches.set(search, ended);

    this.sent.clear();
    this.losses.unshift(loss);
    setTimeout(() => this.end(loss), loss.remainingMs).unref();
  }

  /** Gives the restore that must reach Redis before this operation, if any. From now on it counts as sent. */
  takeOutBefore(operation: Operation): Restore | undefined {
    if (operation.type !== 'reset') return this.takeOut(operation.id, operation.rule);
    this.checkEarly(operation.id);

    // Nothing that any process saw before a reset may come back after it.
    const serverReturn = this.lastReturnFor(operation.id);
    if (!serverReturn) return undefined;
    this.markAsSent(operation.id);
    return emptyRestore(operation, serverReturn, AFTER_ALL);
  }

  /**
   * Gives the restore that is due for this id, if any. From now on it counts as sent.
   * @param rule Set if the id is about to be used. Only then is an empty restore needed.
   */
  takeOut(id: Id, rule: Rule | undefined): Restore | undefined {
    const isDue = this.isLost(id) || !this.sent.has(id);
    const serverReturn = this.lastReturnFor(id);
    if (!isDue || !serverReturn) return undefined;

    const entry = this.lost.has(id) ? this.lastSeen.entryOf(id) : undefined;
    if (entry) {
      this.markAsSent(id);
      return restoreOf(entry, serverReturn);
    }
    if (rule) {
      this.markAsSent(id);
      return emptyRestore({ rule, id }, serverReturn, BEFORE_ALL);
    }
    // We have no state to give. The empty restore can wait until the id is used.
    this.lost.delete(id);
    return undefined;
  }

  /** Takes back a restore that may not have reached Redis. */
  putBack(restore: Restore): void {
    const { id, seen } = restore;
    this.sent.delete(id);
    const hadState = seen.length > 0;
    if (hadState && !this.lost.has(id)) this.lost.set(id, returnOf(restore));
  }

  private checkEarly(id: Id): void {
    if (this.searches.size === 0) return;
    for (const search of this.searches.keys()) search.checkEarly(id);
  }

  private end(loss: DataLoss): void {
    this.losses = this.losses.filter((other) => other !== loss);
    this.sent.clear();
  }

  /** How the server of this id came back. Undefined if there is nothing to recover from. */
  private lastReturnFor(id: Id): ServerReturn | undefined {
    const cause = this.lost.get(id) ?? this.losses.find((loss) => loss.isAffected(id));
    return cause && returnOf(cause);
  }

  private markAsSent(id: Id): void {
    this.lost.delete(id);
    if (this.losses.length > 0 && this.sent.size < MAX_SENT) this.sent.set(id, true);
  }
}

function restoreOf({ rule, id, state }: Entry, serverReturn: ServerReturn): Restore {
  return { type: 'restore', rule, id, ...serverReturn, seenAt: state.at, seen: rule.format.encode(state) };
}

function emptyRestore({ rule, id }: Target, serverReturn: ServerReturn, seenAt: number): Restore {
  return { type: 'restore', rule, id, ...serverReturn, seenAt, seen: NO_STATE };
}

/** Copies only these fields, out of a loss or a restore. */
function returnOf({ returnedAt, wasEmpty, isFailover }: ServerReturn): ServerReturn {
  return { returnedAt, wasEmpty, isFailover };
}
