// Each process remembers the states that it last saw, for an outage and for a restore. If another process lifts a block
// or calls `resetAll`, this one would bring back the block or the use. So that process leaves a *notice* in Redis, and
// all processes read those states again. Notices are stored like overrides, and share their version.
import { type Id, IdMap } from '../../core/id.js';
import { inSteps } from '../../core/in-steps.js';
import { peek } from '../../core/operation.js';
import type { OverrideStorage } from '../redis/override-storage.js';
import type { RemoteStore } from '../remote-store.js';
import type { Store } from '../store.js';
import type { LastSeen } from './last-seen.js';

/** If Redis has no room for another notice, those that are older than this are dropped. */
const KEEP_MS = 30 * 86_400_000;
const MAX_NOTICES = 10_000;

/** Which of a limit's states are out of date: those with a block, or all. */
export type Outdated = 'blocked' | 'all';

export class Notices {
  /** The notices that we have followed, by field. Each has a new value when it is given again. */
  private followed = new Map<string, string>();
  /** The states that we have yet to read again. Those of a Cluster master that is down stay here until it is back. */
  private readonly unread = new IdMap<true>();
  private version = '';
  private isFollowing = false;

  constructor(
    private readonly storage: OverrideStorage,
    private readonly lastSeen: LastSeen,
    private readonly store: Store,
    private readonly remote: Pick<RemoteStore, 'reaches'>,
  ) {}

  async give(tag: string, outdated: Outdated, now: number): Promise<void> {
    // Redis adds the time to the JSON, which makes the value new.
    const notice = { json: JSON.stringify({ outdated }), expiresAt: now + KEEP_MS };
    await this.storage.change({ field: `${tag}:${outdated}`, override: notice }, MAX_NOTICES, now);
  }

  /** Redis reports this version. If we cannot follow it now, the next report makes us try again. */
  async follow(version: string): Promise<void> {
    const isNewVersion = version !== this.version;
    const hasWork = isNewVersion || this.unread.size > 0;
    // Before our first decision, we remember nothing that could be out of date.
    if (!hasWork || this.isFollowing || this.lastSeen.isEmpty) return;

    this.isFollowing = true;
    try {
      if (isNewVersion) await this.followNewNotices();
      await inSteps(this.unread.ids(), (id) => this.remote.reaches(id) && this.readAgain(id));
      this.version = version;
    } catch {
      // The overrides are read in the same way, and log what is wrong.
    } finally {
      this.isFollowing = false;
    }
  }

  private async followNewNotices(): Promise<void> {
    const current = new Map<string, string>();
    for (const [field, { json }] of await this.storage.load()) {
      const [tag, outdated] = field.split(':');
      if (this.followed.get(field) !== json) await this.markUnread(tag, outdated as Outdated);
      current.set(field, json);
    }
    this.followed = current;
  }

  private markUnread(tag: string, outdated: Outdated): Promise<void> {
    return inSteps(this.lastSeen.entries(tag), (entry) => {
      if (outdated === 'all' || entry.state.blockedMs > 0) this.unread.set(entry.id, true);
    });
  }

  /** The store remembers each answer, so it is enough to ask. A state that we have forgotten since needs no question. */
  private async readAgain(id: Id): Promise<void> {
    const rule = this.lastSeen.entryOf(id)?.rule;
    const outcomes = rule ? await this.store.apply([peek(rule, id)]) : [];
    if (!outcomes.some(({ degraded }) => degraded)) this.unread.delete(id);
  }
}
