import { type Rule, toUnits } from './rule.js';

/** The numbers are shared with the Redis script. */
export enum Action {
  /** Charge if every Take in the list fits. */
  Take = 0,
  /** A dry run: charge if it fits and the Takes do, but refuse none of them. */
  Rehearse = 1,
  Peek = 2,
  /** Charge or give back, whatever the level. */
  Adjust = 3,
  Reset = 4,
}

/** One operation on one bucket. */
export interface Charge {
  readonly action: Action;
  readonly rule: Rule;
  readonly id: string;
  /** In tokens. */
  readonly cost: number;
  readonly units: number;
  /** The highest level, in units, at which the cost is admitted. Negative if it never is. */
  readonly ceiling: number;
  /** Adjust then raises the level toward `floor`, by at most `lift`. Both are in units. */
  readonly floor: number;
  readonly lift: number;
  /** A bucket in use goes on draining at the rate it has, whatever the rule's. */
  readonly keepsPace: boolean;
  /** Adjust blocks for this long; Take and Rehearse do when they refuse. */
  readonly blockMs: number;
  /** Set when booking a turn: how far off the turn may be, however full the bucket. */
  readonly bookWithinMs: number | undefined;
  /** Fail in an outage, instead of being noted in the process. */
  readonly durable: boolean;
}

export function take(rule: Rule, id: string, cost: number, bookWithinMs?: number): Charge {
  const units = toUnits(cost, rule.unitsPerToken);
  return {
    action: rule.dryRun ? Action.Rehearse : Action.Take,
    rule,
    id,
    cost,
    units,
    ceiling: cost > rule.capacity ? -1 : ceilingFor(rule, units, bookWithinMs),
    floor: 0,
    lift: 0,
    keepsPace: false,
    blockMs: rule.blockMs,
    bookWithinMs,
    durable: false,
  };
}

/** Asks whether one more token would be admitted. The other operations report the same, once done. */
export function peek(rule: Rule, id: string): Charge {
  return { ...take(rule, id, Math.min(1, rule.capacity)), action: Action.Peek, blockMs: 0 };
}

export function adjust(rule: Rule, id: string, cost: number, extra?: Partial<Charge>): Charge {
  return { ...peek(rule, id), action: Action.Adjust, cost, units: toUnits(cost, rule.unitsPerToken), ...extra };
}

export function reset(rule: Rule, id: string): Charge {
  return { ...peek(rule, id), action: Action.Reset, durable: true };
}

/** Whether the charge asks for admission, as opposed to looking at or correcting a bucket. */
export function asksAdmission({ action }: Charge): boolean {
  return action <= Action.Rehearse;
}

/** The highest level, in units, at which a cost of `units` goes without being held. */
export function unheldLevel(rule: Rule, units: number): number {
  const paced = Math.round(rule.immediate * rule.unitsPerToken) - Math.min(units, rule.unitsPerToken);
  return Math.min(paced, rule.capacityUnits - units);
}

function ceilingFor(rule: Rule, units: number, bookWithinMs: number | undefined): number {
  const inTime = unheldLevel(rule, units) + Math.floor((bookWithinMs ?? rule.maxWaitMs) * rule.unitsPerMs);
  return bookWithinMs === undefined ? Math.min(inTime, rule.capacityUnits - units) : inTime;
}

/** Costs come from requests, so they are never parsed or guessed at. */
export function isCost(value: unknown): value is number {
  return Number.isFinite(value) && (value as number) >= 0;
}
