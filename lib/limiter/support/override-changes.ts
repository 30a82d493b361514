import type { ParsedLimit } from '../../config/parse-limit.js';
import { type Id, idText } from '../../core/id.js';
import type { RateLimitKey } from '../../core/key.js';
import { type Duration, Settings } from '../../core/settings.js';
import type { LimitNumbers } from '../../kinds/index.js';
import type { Limiter } from '../limiter.js';
import { keyDigestOf, type OverrideRecord, type RateLimitOverride, toRecord } from '../overrides/record.js';
import { PLACE, type CallReader } from '../call-reader.js';

const LONGEST_NOTE = 500;

export interface OverrideOptions {
  /** Whom it is for. Without it, it is for everyone. */
  key?: RateLimitKey;
  /** How long it lasts. Without it, it lasts until it is cleared. */
  for?: Duration;
  /** Why it was made, such as the number of a ticket. Up to 500 characters. */
  note?: string;
}

/** Whom an override is for. `audience` is explained in overrides.ts. */
interface Owner extends Pick<OverrideRecord, 'keyDigest' | 'key' | 'twinOf'> {
  readonly audience: string;
}

/** Sets and clears overrides, and reports each change. The methods reject with `Unreachable` in an outage. */
export class OverrideChanges {
  constructor(
    private readonly limiter: Limiter,
    private readonly reader: CallReader,
  ) {}

  async set(limit: ParsedLimit, numbers: LimitNumbers, options: OverrideOptions): Promise<void> {
    const { engine, reporter } = this.limiter;
    const settings = new Settings(`${PLACE}.override`, options).allowOnly(['key', 'for', 'note']);
    const durationMs = settings.has('for') ? settings.positiveDuration('for') : Infinity;
    const record = { ...toRecord(limit, numbers), note: readNote(settings) };
    const owners = await this.ownersOf(limit, options);

    await engine.open();
    const expiresAt = engine.backend.now() + durationMs;
    const changes = owners.map(({ audience, ...owner }) =>
      engine.overrides.set(audience, { ...record, ...owner }, expiresAt),
    );
    const [override] = await Promise.all(changes);
    reporter.reportChange({ action: 'override', name: override.name, id: override.id, key: options.key, override });
  }

  /** Clears the permanent override and the temporary one. Resolves to whether there was any. */
  async clearAll(limit: ParsedLimit, options: Pick<OverrideOptions, 'key'>): Promise<boolean> {
    const { engine, reporter, callers } = this.limiter;
    new Settings(`${PLACE}.clearOverride`, options).allowOnly(['key']);
    const owners = await this.ownersOf(limit, options);

    await engine.open();
    const cleared = await Promise.all(owners.map(({ audience }) => engine.overrides.clear(audience)));
    const changed = cleared.includes(true);

    const { key } = options;
    const id = key === undefined ? undefined : callers.publicIdOf(this.reader.idOf(limit, key).caller, owners[0].key);
    reporter.reportChange({ action: 'clearOverride', name: limit.rule.name, id, key, changed });
    return changed;
  }

  /** Resolves to false if it has gone, or if another has replaced it. */
  async clearOne(given: RateLimitOverride): Promise<boolean> {
    const { engine, reporter } = this.limiter;
    await engine.open();
    let override = await engine.overrides.clearOne(given);
    // Another process may have set it just now. We fetch only then, because each fetch after a change reads them all.
    if (!override) {
      await engine.openUpToDate();
      override = await engine.overrides.clearOne(given);
    }

    const changed = override !== undefined;
    const { id, key } = override ?? {};
    reporter.reportChange({ action: 'clearOverride', name: given.name, id, key, override, changed });
    return changed;
  }

  /** A `key` that is there but undefined is an error. It must not become an override for everyone. */
  private async ownersOf(limit: ParsedLimit, options: Pick<OverrideOptions, 'key'>): Promise<Owner[]> {
    if (!('key' in options)) return [{ audience: limit.rule.tag }];
    const key = await this.reader.withShownKey(limit, options.key!);
    const [asGiven, asAddress] = this.reader.callersOf(limit, key).map(toOwner);
    return asAddress ? [asGiven, { ...asAddress, twinOf: asGiven.keyDigest }] : [asGiven];
  }
}

function toOwner(id: Id): Owner {
  const audience = idText(id);
  return { audience, keyDigest: keyDigestOf(audience), key: id.shownKey };
}

/** A form sends an empty field as empty text, which means that there is no note. */
function readNote(settings: Settings): string | undefined {
  const note = settings.get('note') ?? '';
  if (typeof note !== 'string' || note.length > LONGEST_NOTE) {
    settings.reject('note', `Give text of up to ${LONGEST_NOTE} characters.`);
  }
  return (note as string).trim() || undefined;
}
