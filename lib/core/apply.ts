// What each operation does, for every algorithm. store/redis/lua/operations.ts has the same steps. Change both.
import { leaseOf, type Operation, type Repay, requestOf, type Restore, type Take } from './operation.js';
import { emptyState, type Outcome, type RefusalReason, type State } from './state.js';

const EMPTY = emptyState();

/** Applies `operations[i]` to `states[i]`, which stay as they are. The takes are charged all or nothing. */
export function applyAll(
  operations: readonly Operation[],
  states: readonly (State | undefined)[],
  now: number,
): Outcome[] {
  if (operations.length === 1) return [apply(operations[0], states[0], now)];
  const outcomes = operations.map((operation, i) => apply(operation, states[i], now));
  if (!outcomes.some(refuses)) return outcomes;
  return outcomes.map((outcome, i) => (outcome.taken ? read(operations[i], states[i] ?? EMPTY, now) : outcome));
}

export function apply(operation: Operation, state: State = EMPTY, now: number): Outcome {
  const outcome = read(operation, state, now);
  // After the clock steps back, time must count from now, even for a caller who is only ever refused.
  outcome.changed = state.at > now;
  if (operation.type === 'take') applyTake(operation, outcome);
  else if (operation.type !== 'peek') applyCorrection(operation, outcome, state);
  if (operation.type !== 'take') outcome.reason = refusal(requestOf(operation).ceiling, outcome);
  if (outcome.changed) {
    outcome.used += outcome.added;
    outcome.level = outcome.used / operation.rule.unitsPerToken;
    operation.rule.write(outcome);
  }
  return outcome;
}

/** Whether this outcome refuses its whole list. */
export function refuses({ operation, reason }: Outcome): boolean {
  return reason !== undefined && operation.type === 'take' && operation.rule.enforced;
}

/** The state as it is at `now`, before the operation. */
function read(operation: Operation, state: State, now: number): Outcome {
  const elapsedMs = Math.max(0, now - state.at);
  const outcome: Outcome = {
    operation,
    level: 0,
    at: now,
    blockedMs: Math.max(0, state.blockedMs - elapsedMs),
    rate: 0,
    resetAt: 0,
    leases: undefined,
    used: 0,
    added: 0,
    reason: undefined,
    taken: false,
    changed: false,
    degraded: false,
  };
  operation.rule.read(outcome, state, elapsedMs);
  outcome.used = operation.rule.round(outcome.level);
  return outcome;
}

function applyTake({ units, ceiling, blockMs, queues }: Take, outcome: Outcome): void {
  outcome.reason = refusal(ceiling, outcome);
  if (outcome.reason === undefined) {
    outcome.taken = true;
    outcome.added = units;
    outcome.changed ||= units > 0;
  } else if (outcome.reason === 'exhausted') {
    outcome.blockedMs = blockMs;
    outcome.changed ||= blockMs > 0 || queues;
  }
}

function applyCorrection(operation: Exclude<Operation, { ceiling: number }>, outcome: Outcome, state: State): void {
  const { used, blockedMs } = outcome;
  let added = 0;
  switch (operation.type) {
    case 'adjust':
      added = operation.units;
      break;
    case 'settle':
      outcome.refunds = state.refunds;
      added = operation.rule.correction(outcome, operation);
      break;
    case 'repay':
      added = repayment(operation, used);
      break;
    case 'restore':
      added = restoration(operation, outcome, state);
      break;
    case 'reset':
      added = 0 - used;
      outcome.blockedMs = 0;
      // So that it says whether there was anything to forget.
      outcome.changed = false;
  }
  if ('blockMs' in operation) outcome.blockedMs = Math.max(blockedMs, operation.blockMs);
  outcome.added = Math.max(0 - used, added);
  outcome.changed ||= outcome.added !== 0 || outcome.blockedMs !== blockedMs || leaseOf(operation) > 0;
}

function repayment({ units, doubtfulUnits, expectedUnits }: Repay, used: number): number {
  return units + Math.max(0, Math.min(doubtfulUnits, expectedUnits - (used + units)));
}

/** The highest level that any process saw is restored once, on top of any use since the loss. */
function restoration(operation: Restore, { used, at }: Outcome, { restored }: State): number {
  return Math.max(0, operation.units - (restored ? read(operation, restored, at).used : used));
}

function refusal(ceiling: number, { used, added, blockedMs }: Outcome): RefusalReason | undefined {
  if (ceiling < 0) return 'too-costly';
  if (blockedMs > 0) return 'blocked';
  return used + added > ceiling ? 'exhausted' : undefined;
}
