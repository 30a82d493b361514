import type { RestoreAction, ServerReturn } from '../../core/action.js';
import { type Id, IdMap } from '../../core/id.js';
import type { Operation, Target } from '../../core/operation.js';
import type { DataLoss } from '../remote-store.js';
import type { LastSeen } from './last-seen.js';

export type Restore = Operation<RestoreAction>;

const NOTHING = Buffer.alloc(0);
/** Beyond this many, we send a key's restore again, which does no harm. */
const MAX_DONE = 250_000;

/** Says what to restore after Redis has come back with older data or none. lua/restore.ts explains how that works. */
export class Recovery {
  /** The ids that we have yet to restore, and how their server came back. */
  private readonly lost = new IdMap<ServerReturn>();
  private readonly done = new IdMap<true>();
  /** Newest first. */
  private losses: DataLoss[] = [];

  constructor(private readonly lastSeen: LastSeen) {}

  get isUnderWay(): boolean {
    return this.losses.length + this.lost.size > 0;
  }

  lostIds(): Id[] {
    return this.lost.ids();
  }

  isLost(id: Id): boolean {
    return this.lost.has(id);
  }

  begin(loss: DataLoss): void {
    // To restore what we saw after the return would count that use twice.
    const wasSeenBefore = (id: Id): boolean => this.lastSeen.entryOf(id)!.state.at < loss.until;
    // What an earlier return left to do is still lost.
    const ids = [...this.lost.ids(), ...this.lastSeen.idsSeenSince(loss.since).filter(wasSeenBefore)];
    for (const id of ids) if (loss.isAffected(id)) this.lost.set(id, returnOf(loss));
    this.done.clear();
    this.losses.unshift(loss);
    setTimeout(() => {
      this.losses = this.losses.filter((other) => other !== loss);
      this.done.clear();
    }, loss.remainingMs).unref();
  }

  /** What must go to Redis before this id is used. `next` is the operation that will use it, if there is one. */
  restoreFor(id: Id, next?: Target & { type?: string }): Restore | undefined {
    const lostIn = this.lost.get(id);
    const loss = this.losses.find((each) => each.isAffected(id));
    const cause = lostIn ?? (loss && returnOf(loss));
    const isReset = next?.type === 'reset';
    if (!cause || (!lostIn && !isReset && this.done.has(id))) return undefined;
    this.lost.delete(id);
    if (this.done.size < MAX_DONE && this.losses.length > 0) this.done.set(id, true);

    const entry = lostIn && !isReset ? this.lastSeen.entryOf(id) : undefined;
    if (entry) {
      const { rule, state } = entry;
      return { type: 'restore', rule, id, ...cause, seenAt: state.at, seen: rule.format.encode(state) };
    }
    // Nothing that was seen before a reset may come back after it.
    const seenAt = isReset ? Infinity : -Infinity;
    return next && { type: 'restore', rule: next.rule, id, ...cause, seenAt, seen: NOTHING };
  }

  /** The restore did not reach Redis. */
  putBack(restore: Restore): void {
    const { id, seen } = restore;
    this.done.delete(id);
    if (seen.length > 0 && !this.lost.has(id)) this.lost.set(id, returnOf(restore));
  }
}

function returnOf({ returnedAt, wasEmpty, isFailover }: ServerReturn): ServerReturn {
  return { returnedAt, wasEmpty, isFailover };
}
