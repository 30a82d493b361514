import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import { Subject } from 'rxjs';
import { inSteps } from '../../core/in-steps.js';
import type { Backend } from '../../store/backend.js';
import type { ChangeResult, OverrideChange } from '../../store/redis/override-storage.js';
import { Unreachable } from '../../store/store.js';
import { logOnce } from '../logger.js';
import { createOverride, type Override, type OverrideRecord, parseOverride } from './record.js';

export const MAX_OVERRIDES = 10_000;

/** The version that Redis reports when it has no overrides. */
const EMPTY_VERSION = '';
/** Redis never reports this version. So whatever it reports next, even that it is empty, makes us load again. */
const UNKNOWN_VERSION = 'changed here';

/** This process's copy of the overrides in Redis, by field. With it, a decision needs no call for them. */
export class OverrideCopy {
  readonly byField = new Map<string, Override>();
  /** Gives the fields that have changed. */
  readonly changes = new Subject<string[]>();
  /** The load that is under way, if there is one. */
  loading: Promise<void> | undefined;
  /** When the latest deletions were made, by field. A restore must not bring back what was set before then. */
  private readonly deletedAt = new Map<string, number>();
  private version = EMPTY_VERSION;
  /** Redis may have lost changes, and we have yet to write ours back. */
  private needsRestore = false;
  /** While we load, the fields that this process changes. The load may have missed them. */
  private changedWhileLoading: Set<string> | undefined;

  constructor(private readonly backend: Pick<Backend, 'now' | 'overrides'>) {}

  async set(field: string, record: OverrideRecord, expiresAt: number): Promise<Override> {
    const override = { json: JSON.stringify(record), expiresAt };
    const result = await this.send({ field, override });
    // Without Redis, there is no result, and this copy is all that there is.
    const fits = result ? result.hasChanged : this.makeRoomFor(field);
    if (!fits) throw new RangeError(`There are ${MAX_OVERRIDES} overrides already. Clear some, or use a "plan".`);

    const created = createOverride(record, result?.at ?? this.nextTimeFor(field), override.expiresAt);
    this.byField.set(field, created);
    this.noteChange(field);
    return created;
  }

  /**
   * Resolves to whether there was one.
   * @param ifSetAt Deletes only the override with this time. Another process may have replaced it without our knowing.
   */
  async delete(field: string, ifSetAt?: number): Promise<boolean> {
    const result = await this.send({ field, ifSetAt });
    const isReplaced = ifSetAt !== undefined && result?.hasChanged === false;
    if (isReplaced) return false;

    const wasHere = this.byField.delete(field);
    if (!wasHere && !result?.hasChanged) return false;

    if (result) this.noteDeletion(field, result.at);
    this.noteChange(field);
    return true;
  }

  /** Redis reports this version. If we cannot load it now, the next report makes us try again. */
  follow(version: string, dataWasLost: boolean): void {
    const hasChangesToRestore = this.byField.size > 0 || this.deletedAt.size > 0;
    if (dataWasLost && hasChangesToRestore) this.needsRestore = true;
    if (this.loading) return;

    const isUpToDate = version === this.version && !this.needsRestore;
    if (isUpToDate) void this.dropExpired();
    else this.loading = this.tryToLoad(version);
  }

  private async tryToLoad(version: string): Promise<void> {
    this.changedWhileLoading = new Set();
    try {
      await this.load(version);
    } catch (error) {
      // An outage is logged elsewhere.
      if (error instanceof Unreachable) return;
      const problem = 'The overrides could not be read from Redis, so this process ignores changes to them';
      logOnce('error', this, 'load', `${problem}: ${(error as Error).message}`);
    } finally {
      this.loading = undefined;
      this.changedWhileLoading = undefined;
    }
  }

  private async load(version: string): Promise<void> {
    // The first report on a connection comes just before the connection is put to use.
    await nextTurnOfTheLoop();
    const isRestoring = this.needsRestore;
    if (isRestoring) await this.restore();

    const isEmpty = version === EMPTY_VERSION && !isRestoring;
    const stored = isEmpty ? new Map<string, Override>() : await this.read();
    // Redis has lost data again since we began, so what we have read may not be complete.
    if (this.needsRestore) return;

    const fields = new Set([...this.byField.keys(), ...stored.keys()]);
    await inSteps(fields, (field) => this.adopt(field, stored.get(field)));
    this.version = version;
  }

  /** Takes over what Redis has in this field, which may be nothing. */
  private adopt(field: string, stored: Override | undefined): void {
    const own = this.byField.get(field);
    if (own?.json === stored?.json || this.changedWhileLoading?.has(field)) return;

    if (stored) {
      this.byField.set(field, stored);
    } else {
      this.noteDeletion(field, own!.setAt);
      this.byField.delete(field);
    }
    this.changes.next([field]);
  }

  /** Writes back each change that is newer than what Redis has. */
  private async restore(): Promise<void> {
    this.needsRestore = false;
    try {
      const stored = await this.read();
      const changes = this.changesNewerThan(stored);
      await inSteps(changes, (change) => this.send(change));
    } catch (error) {
      this.needsRestore = true;
      throw error;
    }
  }

  private changesNewerThan(stored: Map<string, Override>): OverrideChange[] {
    const now = this.backend.now();
    const storedAt = (field: string): number => stored.get(field)?.setAt ?? -Infinity;
    const changes: OverrideChange[] = [];
    for (const [field, deletedAt] of this.deletedAt) {
      if (deletedAt >= storedAt(field)) changes.push({ field, restoredAt: deletedAt });
    }
    for (const [field, override] of this.byField) {
      const { setAt, expiresAt } = override;
      if (setAt > storedAt(field) && expiresAt > now) changes.push({ field, override, restoredAt: setAt });
    }
    return changes;
  }

  private async read(): Promise<Map<string, Override>> {
    const overrides = new Map<string, Override>();
    await inSteps(await this.backend.overrides!.load(), ([field, stored]) => {
      try {
        overrides.set(field, parseOverride(stored));
      } catch (error) {
        logOnce('error', this, 'damaged', `An override in Redis is ignored: ${(error as Error).message}`);
      }
    });
    return overrides;
  }

  private send(change: OverrideChange): Promise<ChangeResult> | undefined {
    return this.backend.overrides?.change(change, MAX_OVERRIDES, this.backend.now());
  }

  /** Without Redis, we give each change its time. It must differ from the last, because it tells two overrides apart. */
  private nextTimeFor(field: string): number {
    const previous = this.byField.get(field)?.setAt ?? -Infinity;
    return Math.max(Math.floor(this.backend.now()), previous + 1);
  }

  private noteChange(field: string): void {
    this.changedWhileLoading?.add(field);
    this.version = UNKNOWN_VERSION;
    this.changes.next([field]);
  }

  private noteDeletion(field: string, at: number): void {
    // A Map keeps the order of insertion, so this moves the field to the end.
    this.deletedAt.delete(field);
    this.deletedAt.set(field, at);
    if (this.deletedAt.size <= MAX_OVERRIDES) return;
    const [oldestField] = this.deletedAt.keys();
    this.deletedAt.delete(oldestField);
  }

  /** Returns whether there is room now. */
  private makeRoomFor(field: string): boolean {
    if (this.byField.size >= MAX_OVERRIDES) void this.dropExpired();
    return this.byField.size < MAX_OVERRIDES || this.byField.has(field);
  }

  private async dropExpired(): Promise<void> {
    const now = this.backend.now();
    const fields: string[] = [];
    for (const [field, { expiresAt }] of this.byField) {
      // Redis keeps the time rounded up, and would not drop the override before then.
      if (Math.ceil(expiresAt) <= now) fields.push(field);
    }
    if (fields.length === 0) return;

    for (const field of fields) this.byField.delete(field);
    this.changes.next(fields);
    // If this fails, the next process to load them tries again.
    await this.backend.overrides?.dropExpired(now).catch(() => {});
  }
}
