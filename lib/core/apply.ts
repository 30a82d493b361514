// What each operation does, for every kind of limit. store/redis/lua/limits.ts has the same steps. Change both.
import { leaseOf, type RepayAction, usesBlockHistory } from './action.js';
import { type BlockHistory, historyAt, mergeHistories, nextBlockMs, NO_BLOCKS } from './block-history.js';
import type { Rivals } from './claim.js';
import { type Operation, type Outcome, type RefusalReason, requestOf, type Take } from './operation.js';
import type { State } from './state.js';

/**
 * Applies `operations[i]` to `states[i]`, which stay as they are. The takes are charged all or nothing.
 * @param related For a settle, its log. For an operation that uses the caller's history of blocks, that history.
 *   For a take with a claim, its rivals.
 */
export function applyAll(
  operations: readonly Operation[],
  states: readonly (State | undefined)[],
  now: number,
  related?: readonly unknown[],
): Outcome[] {
  const outcomes = operations.map((operation, i) => apply(operation, states[i], now, related?.[i]));
  if (!outcomes.some(refuses)) return outcomes;
  return outcomes.map((outcome, i) => (outcome.taken ? read(operations[i], states[i], now) : outcome));
}

export function apply(operation: Operation, stored: State | undefined, now: number, related?: unknown): Outcome {
  const outcome = read(operation, stored, now);
  // After the clock steps back, time must count from now, even for a caller who is only ever refused.
  outcome.changed = stored !== undefined && stored.at > now && operation.type !== 'restore';
  if (operation.type === 'take') applyTake(operation, outcome, related);
  else if (operation.type !== 'peek') applyCorrection(operation, outcome, related);
  if (usesBlockHistory(operation)) applyHistory(outcome, historyAt(related as BlockHistory | undefined, now));
  if (operation.type !== 'take') outcome.reason = refusal(requestOf(operation).ceiling, outcome);
  if (outcome.changed) {
    const levelBefore = outcome.state.level;
    outcome.used += outcome.added;
    outcome.state.level = outcome.used / operation.rule.unitsPerToken;
    operation.rule.write(outcome.state, operation, outcome.taken, levelBefore);
  }
  return outcome;
}

/** Whether this outcome refuses its whole list. */
export function refuses({ operation, reason }: Outcome): boolean {
  return reason !== undefined && operation.type === 'take' && operation.rule.enforced;
}

/** How long the state after this outcome must be kept. */
export function lifetimeMs({ operation, state }: Outcome): number {
  return Math.max(operation.rule.lifetimeMs(state), state.blockedMs);
}

/** The state as it is at `now`, before the operation. */
function read(operation: Operation, stored: State | undefined, now: number): Outcome {
  const state = operation.rule.read(stored, now, operation);
  const used = operation.rule.round(state.level);
  return { operation, stored, state, used, added: 0, reason: undefined, taken: false, changed: false, degraded: false };
}

function applyTake({ units, ceiling, blockMs, claim }: Take, outcome: Outcome, related: unknown): void {
  const rivals = claim && (related as Rivals | undefined);
  outcome.reason = refusal(ceiling, outcome);
  if (rivals && outcome.used + rivals.claimedUnits > ceiling) outcome.reason ??= 'exhausted';
  if (outcome.reason === undefined) {
    outcome.taken = true;
    outcome.added = units;
    outcome.changed ||= units > 0;
  } else if (outcome.reason === 'exhausted') {
    outcome.state.blockedMs = blockMs;
    outcome.changed ||= blockMs > 0;
  }
}

function applyCorrection(operation: Exclude<Operation, { ceiling: number }>, outcome: Outcome, related: unknown): void {
  const { used, state } = outcome;
  const { blockedMs } = state;
  let added = 0;
  switch (operation.type) {
    case 'adjust':
      added = operation.units;
      break;
    case 'observe':
      added = Math.max(0, operation.units - used);
      break;
    case 'settle':
      ({ units: added, log: outcome.log } = operation.rule.correct(state, operation, related));
      break;
    case 'repay':
      added = repayment(operation, used);
      break;
    case 'reset':
      added = 0 - used;
      state.blockedMs = 0;
      // So that it says whether there was anything to forget.
      outcome.changed = false;
  }
  if ('blockMs' in operation) state.blockedMs = Math.max(blockedMs, operation.blockMs);
  outcome.added = Math.max(0 - used, added);
  outcome.changed ||= outcome.added !== 0 || state.blockedMs !== blockedMs || leaseOf(operation) > 0;
}

function applyHistory(outcome: Outcome, history: BlockHistory): void {
  const { operation, state, reason } = outcome;
  outcome.history = history;
  if (operation.type === 'reset') {
    outcome.history = NO_BLOCKS;
    outcome.hadHistory = history.count > 0;
  } else if (operation.type === 'repay') {
    outcome.history = mergeHistories(history, operation.history!);
  } else if (operation.type === 'take' && reason === 'exhausted') {
    state.blockedMs = nextBlockMs(operation.blockSteps!, history);
    outcome.history = { count: history.count + 1, endsAt: state.at + state.blockedMs };
  }
}

function repayment({ units, doubtfulUnits, expectedUnits }: RepayAction, used: number): number {
  const missing = expectedUnits - (used + units);
  return units + Math.max(Math.min(0, doubtfulUnits), Math.min(Math.max(0, doubtfulUnits), missing));
}

function refusal(ceiling: number, { used, added, state }: Outcome): RefusalReason | undefined {
  if (ceiling < 0) return 'too-costly';
  if (state.blockedMs > 0) return 'blocked';
  return used + added > ceiling ? 'exhausted' : undefined;
}
