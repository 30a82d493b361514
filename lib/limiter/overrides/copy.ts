import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import { Subject } from 'rxjs';
import type { Backend } from '../../store/backend.js';
import type { ChangeResult, OverrideChange } from '../../store/redis/override-storage.js';
import { Unreachable } from '../../store/store.js';
import { logOnce } from '../logger.js';
import { createOverride, type Override, type OverrideRecord, parseOverride } from './record.js';

export const MAX_OVERRIDES = 10_000;

/** This process's copy of the overrides in Redis, by field. With it, a decision needs no call for them. */
export class OverrideCopy {
  readonly byField = new Map<string, Override>();
  /** Gives the fields that have changed. */
  readonly changes = new Subject<string[]>();
  loading: Promise<void> | undefined;
  /** The latest fields to be deleted. No override that was set until that time may come back. */
  private readonly deletedAt = new Map<string, number>();
  private version = '';
  /** Redis may have lost changes, and we have yet to write ours back. */
  private needsRestore = false;
  /** While we load, the fields that this process changes. The load may have missed them. */
  private changedWhileLoading: Set<string> | undefined;

  constructor(private readonly backend: Pick<Backend, 'now' | 'overrides'>) {}

  async set(field: string, record: OverrideRecord, durationMs: number): Promise<void> {
    const override = { json: JSON.stringify(record), expiresAt: this.backend.now() + durationMs };
    const result = await this.send({ field, override });
    const fits = result?.hasChanged ?? this.hasRoomFor(field);
    if (!fits) throw new RangeError(`There are ${MAX_OVERRIDES} overrides already. Clear some, or use a "plan".`);
    this.byField.set(field, createOverride(record, result?.at ?? 0, override.expiresAt));
    this.noteChange(field);
  }

  /** Resolves to whether there was one. */
  async delete(field: string): Promise<boolean> {
    const result = await this.send({ field });
    if (!this.byField.delete(field) && !result?.hasChanged) return false;
    if (result) this.noteDeletion(field, result.at);
    this.noteChange(field);
    return true;
  }

  /** Redis reports this version. If we cannot load it now, the next report makes us try again. */
  follow(version: string, dataWasLost: boolean): void {
    this.needsRestore ||= dataWasLost && this.byField.size + this.deletedAt.size > 0;
    if (this.loading) return;
    if (version === this.version && !this.needsRestore) return void this.dropExpired();
    this.loading = this.load(version)
      .catch((error: Error) => {
        const message = `The overrides could not be read from Redis, so this process ignores changes to them: ${error.message}`;
        if (!(error instanceof Unreachable)) logOnce('error', this, 'load', message);
      })
      .finally(() => (this.loading = this.changedWhileLoading = undefined));
  }

  private async load(version: string): Promise<void> {
    const changedHere = (this.changedWhileLoading = new Set());
    // The first report on a connection comes just before the connection is put to use.
    await nextTurnOfTheLoop();
    const isRestoring = this.needsRestore;
    if (isRestoring) await this.restore();
    const stored = version === '' && !isRestoring ? new Map<string, Override>() : await this.read();
    // Redis has come back again since we began, so this may not be the whole truth.
    if (this.needsRestore) return;
    const fields = [...new Set([...this.byField.keys(), ...stored.keys()])].filter(
      (field) => !changedHere.has(field) && this.byField.get(field)?.json !== stored.get(field)?.json,
    );
    for (const field of fields) {
      if (!stored.has(field)) this.noteDeletion(field, this.byField.get(field)!.setAt);
      if (stored.has(field)) this.byField.set(field, stored.get(field)!);
      else this.byField.delete(field);
    }
    this.version = version;
    this.changes.next(fields);
  }

  /** Writes back each change that is newer than what Redis has. */
  private async restore(): Promise<void> {
    this.needsRestore = false;
    try {
      const [stored, now] = [await this.read(), this.backend.now()];
      const storedAt = (field: string): number => stored.get(field)?.setAt ?? -1;
      const deletions = [...this.deletedAt].filter(([field, at]) => at >= storedAt(field));
      const sets = [...this.byField].filter(
        ([field, { setAt, expiresAt }]) => setAt > storedAt(field) && expiresAt > now,
      );
      await Promise.all([
        ...deletions.map(([field, at]) => this.send({ field, restoredAt: at })),
        ...sets.map(([field, override]) => this.send({ field, override, restoredAt: override.setAt })),
      ]);
    } catch (error) {
      this.needsRestore = true;
      throw error;
    }
  }

  private async read(): Promise<Map<string, Override>> {
    const overrides = new Map<string, Override>();
    for (const [field, stored] of await this.backend.overrides!.load()) {
      try {
        overrides.set(field, parseOverride(stored));
      } catch (error) {
        logOnce('error', this, 'damaged', `An override in Redis is ignored: ${(error as Error).message}`);
      }
    }
    return overrides;
  }

  private send(change: OverrideChange): Promise<ChangeResult> | undefined {
    return this.backend.overrides?.change(change, MAX_OVERRIDES, this.backend.now());
  }

  private noteChange(field: string): void {
    this.changedWhileLoading?.add(field);
    // Whatever Redis reports next, even that it is empty, is news.
    this.version = 'changed here';
    this.changes.next([field]);
  }

  private noteDeletion(field: string, at: number): void {
    this.deletedAt.delete(field);
    this.deletedAt.set(field, at);
    if (this.deletedAt.size > MAX_OVERRIDES) this.deletedAt.delete(this.deletedAt.keys().next().value!);
  }

  private hasRoomFor(field: string): boolean {
    if (this.byField.size >= MAX_OVERRIDES) void this.dropExpired();
    return this.byField.size < MAX_OVERRIDES || this.byField.has(field);
  }

  private async dropExpired(): Promise<void> {
    const now = this.backend.now();
    const fields = [...this.byField].filter(([, { expiresAt }]) => Math.ceil(expiresAt) <= now).map(([field]) => field);
    if (fields.length === 0) return;
    for (const field of fields) this.byField.delete(field);
    this.changes.next(fields);
    // If this fails, the next process to load them tries again.
    await this.backend.overrides?.dropExpired(now).catch(() => {});
  }
}
