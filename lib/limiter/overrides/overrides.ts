import { Subject } from 'rxjs';
import { type OverrideNumbers, withOverrides } from '../../config/numbers.js';
import type { Callers } from '../../core/callers.js';
import { type Id, IdMap, idText, parseId, withoutHandler } from '../../core/id.js';
import type { Rule } from '../../core/rule.js';
import { kindNamed } from '../../kinds/index.js';
import type { Backend } from '../../store/backend.js';
import { logOnce } from '../logger.js';
import { MAX_OVERRIDES, OverrideCopy } from './copy.js';
import {
  describeOverride,
  haveSameTerms,
  isDescribedBy,
  keyDigestOf,
  type Override,
  type OverrideRecord,
  type RateLimitOverride,
} from './record.js';

/** An override that ends has a field of its own, so that the permanent one is still there afterwards. */
const TEMPORARY = ':for';

/** The overrides of one audience, the permanent one first. */
interface Layer {
  readonly overrides: readonly Override[];
  /** The latest rule that was made with this layer, and what it was made from. It saves the next decision that work. */
  last?: { readonly planned: Rule; readonly forEveryone: Layer | undefined; readonly rule: Rule };
}

/**
 * Finds the overrides for a caller, and applies them to the caller's rule.
 *
 * An override's *audience* says whom it is for: a limit's tag for everyone, or the text of an id for one key. It is stored
 * in a *field* of a hash in Redis, which is named after the audience.
 */
export class Overrides {
  readonly copy: OverrideCopy;
  /** Gives the id, or the limit's tag, whose overrides have changed. */
  readonly changes = new Subject<Id | string>();
  private readonly byLimit = new Map<string, Layer>();
  private readonly byId = new IdMap<Layer>();
  /** The audiences that are for one key, by the digest that `list` gives for them. */
  private readonly audiencesByDigest = new Map<string, string>();
  /** For each planned rule, the rules that were made from it, by the overrides' numbers. */
  private readonly sharedRules = new WeakMap<Rule, Map<string, Rule>>();

  constructor(
    private readonly backend: Pick<Backend, 'now' | 'overrides'>,
    private readonly callers: Callers,
    private readonly enabled: boolean,
  ) {
    this.copy = new OverrideCopy(backend);
    this.copy.changes.subscribe((fields) => fields.forEach((field) => this.updateLayer(audienceOf(field))));
  }

  /** The caller's rule at this moment. `planned` is the rule of their plan, or else the declared one. */
  apply(planned: Rule, given: Id): Rule {
    if (this.copy.byField.size === 0 || !this.enabled) return planned;
    const id = withoutHandler(given);
    // A related id, such as that of a second bucket, comes with a rule that has its overrides already.
    if (id.limit !== planned.tag) return planned;

    let rule = this.applyLayers(planned, this.byLimit.get(planned.tag), this.byId.get(id));
    while (rule.expiry && rule.expiry.at <= this.backend.now()) rule = rule.expiry.next;
    return rule;
  }

  async set(audience: string, record: OverrideRecord, expiresAt: number): Promise<RateLimitOverride> {
    const isTemporary = expiresAt < Infinity;
    const override = await this.copy.set(isTemporary ? audience + TEMPORARY : audience, record, expiresAt);
    // The latest override must be the one in force, and a temporary one would hide it.
    if (!isTemporary) await this.copy.delete(audience + TEMPORARY);
    return this.describe(audience, override);
  }

  /** Resolves to whether there was one. */
  async clear(audience: string): Promise<boolean> {
    const deleted = await Promise.all(fieldsOf(audience).map((field) => this.copy.delete(field)));
    return deleted.includes(true);
  }

  /** Resolves to the override, if it was still there. */
  async clearOne(listed: RateLimitOverride): Promise<RateLimitOverride | undefined> {
    for (const field of this.possibleAudiencesOf(listed).flatMap(fieldsOf)) {
      const override = this.copy.byField.get(field);
      if (!override || !isDescribedBy(override, listed)) continue;
      const twins = this.twinsOf(field);
      const [wasThere] = await Promise.all([field, ...twins].map((each) => this.deleteIfUnchanged(each)));
      return wasThere ? this.describe(audienceOf(field), override) : undefined;
    }
    return undefined;
  }

  list(): RateLimitOverride[] {
    const fields = [...this.copy.byField.keys()];
    return this.describeFields(fields.filter((field) => this.mainFieldOf(field) === field));
  }

  /** The overrides that apply to this caller, the most specific first. */
  listFor(given: Id): RateLimitOverride[] {
    const id = withoutHandler(given);
    const fields = [...fieldsOf(id.limit), ...fieldsOf(idText(id))];
    return this.enabled ? this.describeFields(fields.reverse().map((field) => this.mainFieldOf(field))) : [];
  }

  /** Whether an override for this one key says what the capacity is. */
  givesOwnCapacity(id: Id): boolean {
    const own = this.byId.get(withoutHandler(id))?.overrides ?? [];
    return own.some((override) => this.isInForce(override) && 'capacity' in override.record.numbers);
  }

  /** The field that this one is listed as: that of its twin, or else its own. */
  private mainFieldOf(field: string): string {
    const twin = this.copy.byField.get(field);
    const audience = twin?.record.twinOf && this.audiencesByDigest.get(twin.record.twinOf);
    if (!audience) return field;

    const mainField = field.endsWith(TEMPORARY) ? audience + TEMPORARY : audience;
    const main = this.copy.byField.get(mainField);
    // Either of the two may have been replaced alone, by its id.
    return main && haveSameTerms(main, twin) ? mainField : field;
  }

  private twinsOf(mainField: string): string[] {
    return [...this.copy.byField.keys()].filter(
      (field) => field !== mainField && this.mainFieldOf(field) === mainField,
    );
  }

  private deleteIfUnchanged(field: string): Promise<boolean> {
    return this.copy.delete(field, this.copy.byField.get(field)!.setAt);
  }

  private possibleAudiencesOf({ keyDigest }: RateLimitOverride): string[] {
    if (!keyDigest) return [...this.byLimit.keys()];
    const audience = this.audiencesByDigest.get(keyDigest);
    return audience === undefined ? [] : [audience];
  }

  private isInForce({ expiresAt }: Override): boolean {
    return expiresAt > this.backend.now();
  }

  private describeFields(fields: readonly string[]): RateLimitOverride[] {
    return fields.flatMap((field) => {
      const override = this.copy.byField.get(field);
      return override && this.isInForce(override) ? this.describe(audienceOf(field), override) : [];
    });
  }

  private describe(audience: string, override: Override): RateLimitOverride {
    const id = parseId(audience);
    return describeOverride(override, id && this.callers.publicIdOf(id.caller, override.record.key));
  }

  private updateLayer(audience: string): void {
    const overrides = fieldsOf(audience).flatMap((field) => this.copy.byField.get(field) ?? []);
    const id = parseId(audience);
    const layer = overrides.length > 0 ? { overrides } : undefined;
    if (id) this.setLayerOfKey(id, audience, layer);
    else if (layer) this.byLimit.set(audience, layer);
    else this.byLimit.delete(audience);
    this.changes.next(id ?? audience);
  }

  private setLayerOfKey(id: Id, audience: string, layer: Layer | undefined): void {
    if (layer) {
      this.byId.set(id, layer);
      this.audiencesByDigest.set(keyDigestOf(audience), audience);
    } else {
      this.byId.delete(id);
      this.audiencesByDigest.delete(keyDigestOf(audience));
    }
  }

  private applyLayers(planned: Rule, forEveryone: Layer | undefined, forKey: Layer | undefined): Rule {
    const layer = forKey ?? forEveryone;
    if (!layer) return planned;
    const { last } = layer;
    if (last?.planned === planned && last.forEveryone === forEveryone) return last.rule;

    const overrides = [...(forEveryone?.overrides ?? []), ...(forKey?.overrides ?? [])];
    const rule = this.findOrMakeRule(planned, overrides);
    layer.last = { planned, forEveryone, rule };
    return rule;
  }

  /** Callers with equal numbers get one rule, which a batch then sends only once. */
  private findOrMakeRule(planned: Rule, overrides: readonly Override[]): Rule {
    let rules = this.sharedRules.get(planned);
    if (!rules || rules.size > MAX_OVERRIDES) {
      rules = new Map();
      this.sharedRules.set(planned, rules);
    }
    const numbers = JSON.stringify(overrides.map(numbersOf));
    if (!rules.has(numbers)) rules.set(numbers, withValidOverrides(planned, overrides));
    return rules.get(numbers)!;
  }
}

/** The permanent override's field, and the temporary one's. */
function fieldsOf(audience: string): string[] {
  return [audience, audience + TEMPORARY];
}

function audienceOf(field: string): string {
  return field.endsWith(TEMPORARY) ? field.slice(0, -TEMPORARY.length) : field;
}

function numbersOf({ record, expiresAt }: Override): OverrideNumbers {
  return { numbers: record.numbers, isForKey: record.keyDigest !== undefined, expiresAt };
}

/** Redis may hold an override that is damaged, or that a later release has written. The others still apply. */
function withValidOverrides(planned: Rule, overrides: readonly Override[]): Rule {
  const accepted: OverrideNumbers[] = [];
  let rule = planned;
  for (const override of overrides) {
    try {
      rule = withOverrides(kindNamed(override.record.kind)!, planned, [...accepted, numbersOf(override)]);
      accepted.push(numbersOf(override));
    } catch (error) {
      logOnce('error', override, 'invalid', `An override in Redis is ignored: ${(error as Error).message}`);
    }
  }
  return rule;
}
