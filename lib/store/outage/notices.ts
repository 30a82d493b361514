// Each process remembers the states that it last saw, for an outage and for a restore. After an `unblock` or a `resetAll`
// in another process, it would bring back the block or the use. So that process leaves a *notice* in Redis, and all
// processes read those states again. Notices are stored like overrides, and share their version.
import { type Operation, peek } from '../../core/operation.js';
import type { OverrideStorage } from '../redis/override-storage.js';
import type { Store } from '../store.js';
import type { LastSeen } from './last-seen.js';

const STATES_AT_ONCE = 500;
/** A process that is cut off for longer than this misses the notice. */
const KEEP_MS = 30 * 86_400_000;
const MAX_NOTICES = 10_000;

/** Which of a limit's states are out of date: those with a block, or all. */
export type Outdated = 'blocked' | 'all';

export class Notices {
  /** The notices that we have followed, by field. Each has a new value when it is given again. */
  private followed = new Map<string, string>();
  private version = '';
  private isFollowing = false;

  constructor(
    private readonly storage: OverrideStorage,
    private readonly lastSeen: LastSeen,
    private readonly store: Store,
  ) {}

  async give(tag: string, outdated: Outdated, now: number): Promise<void> {
    // Redis adds the time to the JSON, which makes the value new.
    const notice = { json: JSON.stringify({ outdated }), expiresAt: now + KEEP_MS };
    await this.storage.change({ field: `${tag}:${outdated}`, override: notice }, MAX_NOTICES, now);
  }

  /** Redis reports this version. If we cannot follow it now, the next report makes us try again. */
  async follow(version: string): Promise<void> {
    // Before our first decision, we remember nothing that could be out of date.
    if (version === this.version || this.isFollowing || this.lastSeen.isEmpty) return;
    this.isFollowing = true;
    try {
      if (await this.followNewNotices()) this.version = version;
    } catch {
      // The overrides are read in the same way, and log what is wrong.
    } finally {
      this.isFollowing = false;
    }
  }

  /** Resolves to whether Redis has answered everything. */
  private async followNewNotices(): Promise<boolean> {
    const current = new Map<string, string>();
    for (const [field, { json }] of await this.storage.load()) {
      const [tag, outdated] = field.split(':');
      const isFollowed = this.followed.get(field) === json || (await this.readAgain(tag, outdated as Outdated));
      if (!isFollowed) return false;
      current.set(field, json);
    }
    this.followed = current;
    return true;
  }

  /** The store remembers each answer, so it is enough to ask. */
  private async readAgain(tag: string, outdated: Outdated): Promise<boolean> {
    let peeks: Operation[] = [];
    for (const { rule, id, state } of this.lastSeen.entries(tag)) {
      if (outdated === 'all' || state.blockedMs > 0) peeks.push(peek(rule, id));
      if (peeks.length < STATES_AT_ONCE) continue;
      if (!(await this.ask(peeks))) return false;
      peeks = [];
    }
    return this.ask(peeks);
  }

  private async ask(peeks: Operation[]): Promise<boolean> {
    const answers = await Promise.all(peeks.map((operation) => this.store.apply([operation])));
    return answers.every(([outcome]) => !outcome.degraded);
  }
}
