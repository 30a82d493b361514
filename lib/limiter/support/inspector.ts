import { withPlan } from '../../config/numbers.js';
import type { ParsedLimit } from '../../config/parse-limit.js';
import { CallerId } from '../../core/caller-id.js';
import { toReportedDecision } from '../../core/decision.js';
import { type Id, isRelatedId } from '../../core/id.js';
import type { RateLimitKey } from '../../core/key.js';
import { type Outcome, requestOf } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import { within } from '../../core/within.js';
import type { RateLimitContext } from '../../kinds/options.js';
import { Unreachable } from '../../store/store.js';
import type { Limiter } from '../limiter.js';
import { peekAtUsualCost, type CallReader } from '../call-reader.js';
import type { CallerState, Inspection } from './caller-state.js';
import { needingRedis, toPublicError } from './unavailable.js';

/** One plan that hangs must not hide the other limits. */
const LONGEST_PLAN_MS = 3000;

/** A caller's rule before any override. If their plan is not known, it is the declared rule. */
interface Planned {
  readonly rule: Rule;
  readonly unknownPlan?: string;
}

/** Reads what the limits have counted, and changes nothing. */
export class Inspector {
  constructor(
    private readonly limiter: Limiter,
    private readonly reader: CallReader,
    private readonly ctx: Pick<RateLimitContext, 'get'>,
  ) {}

  async inspect(limits: readonly ParsedLimit[], givenKey: RateLimitKey): Promise<Inspection[]> {
    // If one limit knows the key of an id, the others need it too, for their plans.
    let key = givenKey;
    for (const limit of limits) key = await this.reader.withShownKey(limit, key);

    const entries = await Promise.all(limits.map((limit) => this.inspectLimit(limit, key)));
    return entries.flat();
  }

  async *callers(limit: ParsedLimit): AsyncGenerator<CallerState> {
    const { engine } = this.limiter;
    await engine.open();
    try {
      for await (const page of engine.backend.directory.scan(limit.rule.tag)) {
        const counts = page.filter((id) => !isRelatedId(id));
        yield* await this.readPage(limit, counts);
      }
    } catch (error) {
      throw toPublicError(error, limit.rule);
    }
  }

  /** Gives an entry for each of the caller's counts that is in use, or one if none is. */
  private async inspectLimit(limit: ParsedLimit, key: RateLimitKey): Promise<Inspection[]> {
    const ids = await needingRedis(this.reader.findCountsOf(limit, key), limit.rule);
    const planned = await this.planOf(limit, key);
    const entries = await Promise.all(ids.map((id) => this.inspectCount(limit, planned, id)));

    // An override can refuse a caller who has no state.
    const inUse = entries.filter(hasState);
    const refusing = entries.find(({ allowed }) => allowed === false);
    return inUse.length > 0 ? inUse : [refusing ?? entries[0]];
  }

  private async readPage(limit: ParsedLimit, ids: Id[]): Promise<CallerState[]> {
    const { engine, registry } = this.limiter;
    const declared = this.reader.ruleOf(limit);
    const outcomes = await Promise.all(ids.map((id) => this.read(declared, id)));
    if (outcomes.some(({ degraded }) => degraded)) throw engine.outage ?? new Unreachable('it has not answered');
    const keys = registry.showsKeys(limit) ? await engine.backend.directory.keysOf(ids) : [];

    // To call `planByKey` for every caller would flood the app's database.
    const isPlanKnown = !registry.hasPlan(limit);
    const states = outcomes.map((outcome, i) => {
      const knowsCapacity = isPlanKnown || this.isCapacityOverridden(outcome);
      return this.toState(limit, outcome, { key: keys[i], knowsCapacity });
    });
    return states.filter(hasState);
  }

  private async inspectCount(limit: ParsedLimit, { rule, unknownPlan }: Planned, id: Id): Promise<Inspection> {
    const outcome = unknownPlan ? await this.read(rule, id) : await this.peek(limit, rule, id);
    const knowsCapacity = !unknownPlan || this.isCapacityOverridden(outcome);
    const overrides = this.limiter.engine.overrides.listFor(id);

    const inspection: Inspection = {
      ...this.toState(limit, outcome, { key: id.shownKey, knowsCapacity }),
      kind: limit.kind.name,
      dryRun: rule.dryRun,
      soft: outcome.operation.rule.isSoft,
      overrides,
      degraded: outcome.degraded,
    };
    if (overrides.length > 0) inspection.override = overrides[0];

    if (knowsCapacity) {
      const { allowed, reason, retryAfterMs, resetAfterMs } = toReportedDecision(outcome);
      return {
        ...inspection,
        allowed,
        ...(reason && { reason }),
        retryAfterMs,
        resetAfterMs,
        hasRoom: hasRoom(outcome),
      };
    }
    // Whatever the plan is, a block refuses.
    const verdict = inspection.blockedMs > 0 && ({ allowed: false, reason: 'blocked' } as const);
    return { ...inspection, ...verdict, unknownPlan };
  }

  private toState(limit: ParsedLimit, outcome: Outcome, known: { key?: string; knowsCapacity: boolean }): CallerState {
    const { id } = outcome.operation;
    const { name, used, capacity, remaining } = toReportedDecision(outcome);
    const state: CallerState = {
      name,
      id: this.limiter.callers.publicIdOf(id.caller, known.key),
      used,
      blockedMs: Math.ceil(outcome.state.blockedMs),
    };

    const handler = this.limiter.registry.usesOf(limit)?.counters.get(id.limit);
    if (handler !== undefined) state.handler = handler;
    if (known.key !== undefined) state.key = known.key;
    if (known.knowsCapacity) {
      state.capacity = capacity;
      state.remaining = remaining;
    }
    return state;
  }

  /** Whether the plan does not matter. An override for everyone is not enough, because a plan of 0 outlasts it. */
  private isCapacityOverridden({ operation: { rule, id } }: Outcome): boolean {
    return rule.hasNoCapacity || this.limiter.engine.overrides.givesOwnCapacity(id);
  }

  private async planOf(limit: ParsedLimit, key: RateLimitKey): Promise<Planned> {
    const rule = this.reader.ruleOf(limit);
    if (this.reader.hasRequestPlan(limit)) {
      return {
        rule,
        unknownPlan: 'The limit has a "plan", which needs a request. With "planByKey", we would know it.',
      };
    }
    if (!limit.planByKey || !this.limiter.settings.enabled) return { rule };

    const plainKey = key instanceof CallerId ? key.key : key;
    if (plainKey === undefined) return { rule, unknownPlan: '"planByKey" needs the key, and we have only an id.' };
    try {
      const plan = await within(LONGEST_PLAN_MS, Promise.resolve(limit.planByKey(plainKey, this.ctx)));
      return { rule: withPlan(limit, plan) };
    } catch (error) {
      // Support may ask about any key, such as an address, which this limit's plans know nothing of.
      return { rule, unknownPlan: `"planByKey" has failed: ${(error as Error)?.message ?? error}` };
    }
  }

  private async read(planned: Rule, id: Id): Promise<Outcome> {
    const { engine } = this.limiter;
    const [outcome] = await engine.apply([{ type: 'read', rule: engine.overrides.apply(planned, id), id }]);
    return outcome;
  }

  private async peek(limit: ParsedLimit, planned: Rule, id: Id): Promise<Outcome> {
    const { engine } = this.limiter;
    const [outcome] = await engine.apply([peekAtUsualCost(limit, engine.overrides.apply(planned, id), id)]);
    return outcome;
  }
}

function hasRoom({ operation, used }: Outcome): boolean {
  return operation.rule.isUnlimited || used <= requestOf(operation).ceiling;
}

function hasState({ used, blockedMs }: CallerState): boolean {
  return used > 0 || blockedMs > 0;
}
