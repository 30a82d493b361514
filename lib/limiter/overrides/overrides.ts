import { Subject } from 'rxjs';
import { type OverrideNumbers, withOverrides } from '../../config/numbers.js';
import { type Id, IdMap, parseId, withoutHandler } from '../../core/id.js';
import type { Rule } from '../../core/rule.js';
import { kindNamed } from '../../kinds/index.js';
import type { Backend } from '../../store/backend.js';
import { logOnce } from '../logger.js';
import { MAX_OVERRIDES, OverrideCopy } from './copy.js';
import { describeOverride, type Override, type OverrideRecord, type RateLimitOverride } from './record.js';

/** An override that ends has a field of its own, so that the permanent one is still there afterwards. */
const TEMPORARY = ':for';

/** The overrides of one target, the permanent one first. */
interface Layer {
  readonly overrides: readonly Override[];
  /** The latest result, which saves the next decision from looking it up. */
  last?: { readonly planned: Rule; readonly forEveryone: Layer | undefined; readonly rule: Rule };
}

/** Applies the overrides. Their *target* is a limit's tag, or for one key, the text of the id. */
export class Overrides {
  readonly copy: OverrideCopy;
  /** Gives the id, or the limit's tag, whose overrides have changed. */
  readonly changes = new Subject<Id | string>();
  private readonly byLimit = new Map<string, Layer>();
  private readonly byId = new IdMap<Layer>();
  private readonly varied = new WeakMap<Rule, Map<string, Rule>>();

  constructor(
    private readonly backend: Pick<Backend, 'now' | 'overrides'>,
    private readonly enabled: boolean,
  ) {
    this.copy = new OverrideCopy(backend);
    this.copy.changes.subscribe((fields) => fields.forEach((field) => this.index(field)));
  }

  /** The caller's rule at this moment, from the rule of their plan. A related id comes with that done. */
  apply(planned: Rule, given: Id): Rule {
    if (this.copy.byField.size === 0 || !this.enabled) return planned;
    const id = withoutHandler(given);
    if (id.limit !== planned.tag) return planned;
    let rule = this.ruleFor(planned, this.byLimit.get(planned.tag), this.byId.get(id));
    while (rule.expiry && rule.expiry.at <= this.backend.now()) rule = rule.expiry.next;
    return rule;
  }

  async set(target: string, record: OverrideRecord, durationMs: number): Promise<void> {
    await this.copy.set(durationMs < Infinity ? target + TEMPORARY : target, record, durationMs);
    // The latest override is the one in force.
    if (durationMs === Infinity) await this.copy.delete(target + TEMPORARY);
  }

  /** Resolves to whether there was one. */
  async clear(target: string): Promise<boolean> {
    return (await Promise.all([target, target + TEMPORARY].map((field) => this.copy.delete(field)))).includes(true);
  }

  list(): RateLimitOverride[] {
    const now = this.backend.now();
    return [...this.copy.byField.values()].filter(({ expiresAt }) => expiresAt > now).map(describeOverride);
  }

  private index(field: string): void {
    const target = field.endsWith(TEMPORARY) ? field.slice(0, -TEMPORARY.length) : field;
    const overrides = [target, target + TEMPORARY].flatMap((each) => this.copy.byField.get(each) ?? []);
    const id = parseId(target);
    if (overrides.length > 0 && id) this.byId.set(id, { overrides });
    else if (overrides.length > 0) this.byLimit.set(target, { overrides });
    else if (id) this.byId.delete(id);
    else this.byLimit.delete(target);
    this.changes.next(id ?? target);
  }

  private ruleFor(planned: Rule, forEveryone: Layer | undefined, forKey: Layer | undefined): Rule {
    const layer = forKey ?? forEveryone;
    if (!layer) return planned;
    if (layer.last?.planned !== planned || layer.last.forEveryone !== forEveryone) {
      const overrides = [...(forEveryone?.overrides ?? []), ...(forKey?.overrides ?? [])];
      layer.last = { planned, forEveryone, rule: this.sharedRule(planned, overrides) };
    }
    return layer.last.rule;
  }

  /** Callers with equal numbers get one rule, which a batch then sends only once. */
  private sharedRule(planned: Rule, overrides: readonly Override[]): Rule {
    let rules = this.varied.get(planned);
    if (!rules || rules.size > MAX_OVERRIDES) {
      rules = new Map();
      this.varied.set(planned, rules);
    }
    const numbers = JSON.stringify(overrides.map(numbersOf));
    if (!rules.has(numbers)) rules.set(numbers, vary(planned, overrides));
    return rules.get(numbers)!;
  }
}

function numbersOf({ record, expiresAt }: Override): OverrideNumbers {
  return { numbers: record.numbers, isForKey: record.keyDigest !== undefined, expiresAt };
}

/** Redis may hold an override that is damaged, or that a later release has written. The others still apply. */
function vary(planned: Rule, overrides: readonly Override[]): Rule {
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
