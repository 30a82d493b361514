import { withOverride } from '../../config/parse-limit.js';
import { type Id, IdMap, parseId } from '../../core/id.js';
import type { Rule } from '../../core/rule.js';
import { kindNamed } from '../../kinds/index.js';
import type { Backend } from '../../store/backend.js';
import { logOnce } from '../logger.js';
import { MAX_OVERRIDES, OverrideCopy } from './copy.js';
import { describeOverride, type Override, type OverrideRecord, type RateLimitOverride } from './record.js';

/** An override that ends has a field of its own, so that the permanent one is still there afterwards. */
const TEMPORARY = ':for';

/** An override in force, with the last rule that it was applied to, and the result. */
interface Layer {
  readonly override: Override;
  base?: Rule;
  result?: Rule;
}

/** Applies the overrides. Their *target* is a limit's tag, or for one key, the text of the id. */
export class Overrides {
  readonly copy: OverrideCopy;
  private readonly byLimit = new Map<string, Layer[]>();
  private readonly byId = new IdMap<Layer[]>();
  private readonly varied = new WeakMap<Rule, Map<string, Rule>>();

  constructor(
    private readonly backend: Pick<Backend, 'now' | 'overrides'>,
    private readonly enabled: boolean,
  ) {
    this.copy = new OverrideCopy(backend);
    this.copy.changes.subscribe((fields) => fields.forEach((field) => this.index(field)));
  }

  /** The rule with the limit's overrides applied, and then the key's. A related id comes with that done. */
  apply(rule: Rule, id: Id): Rule {
    if (this.copy.byField.size === 0 || !this.enabled || id.limit !== rule.tag) return rule;
    // A plan of 0 shuts a caller out, and an override for everyone must not let them in.
    const forAll = rule.capacity > 0 ? this.byLimit.get(rule.tag) : undefined;
    return this.applyLayers(this.applyLayers(rule, forAll), this.byId.get(id));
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
    const [id, layers] = [parseId(target), overrides.map((override) => ({ override }))];
    if (layers.length === 0) void (id ? this.byId.delete(id) : this.byLimit.delete(target));
    else if (id) this.byId.set(id, layers);
    else this.byLimit.set(target, layers);
  }

  private applyLayers(rule: Rule, layers: Layer[] | undefined): Rule {
    if (!layers) return rule;
    for (const layer of layers) {
      const { expiresAt } = layer.override;
      if (expiresAt < Infinity && expiresAt <= this.backend.now()) continue;
      if (layer.base !== rule) [layer.base, layer.result] = [rule, this.sharedRule(rule, layer.override)];
      rule = layer.result!;
    }
    return rule;
  }

  /** Overrides with equal numbers get one rule, which a batch then sends only once. */
  private sharedRule(base: Rule, override: Override): Rule {
    let rules = this.varied.get(base);
    if (!rules || rules.size > MAX_OVERRIDES) this.varied.set(base, (rules = new Map()));
    const numbers = JSON.stringify(override.record.numbers);
    if (!rules.has(numbers)) rules.set(numbers, vary(base, override));
    return rules.get(numbers)!;
  }
}

function vary(rule: Rule, override: Override): Rule {
  try {
    return withOverride(kindNamed(override.record.kind)!, rule, override.record.numbers);
  } catch (error) {
    logOnce('error', override, 'invalid', `An override in Redis is ignored: ${(error as Error).message}`);
    return rule;
  }
}
