// What each operation does, for every kind of limit. The script in store/redis/lua/ has the same steps. Change both.
import { isRequest, leaseOf, type RepayAction, usesBlockHistory } from './action.js';
import { type BlockHistory, historyAt, mergeHistories, nextBlockMs, NO_BLOCKS } from './block-history.js';
import type { Rivals } from './claim.js';
import { type Operation, type Outcome, type Peek, type RefusalReason, requestOf, type Take } from './operation.js';
import type { State } from './state.js';

/** An operation that asks for no room, and so is never refused. */
type CorrectingOperation = Exclude<Operation, Take | Peek>;

/** Applies `operations[i]` to `states[i]` and `related[i]`: see `apply`. The takes are charged all or nothing. */
export function applyAll(
  operations: readonly Operation[],
  states: readonly (State | undefined)[],
  now: number,
  related?: readonly unknown[],
): Outcome[] {
  const outcomes = operations.map((operation, i) => apply(operation, states[i], now, related?.[i]));
  if (!outcomes.some(refuses)) return outcomes;

  // One take was refused, so those that fitted are not charged either.
  return outcomes.map((outcome) => (outcome.taken ? readOutcome(outcome.operation, outcome.stored, now) : outcome));
}

/**
 * Works out the result of one operation. It changes none of its arguments: the store saves `outcome.state`.
 * @param related What the store keeps beside the state for this operation. For a settle, that is its log. For an
 *   operation that uses the caller's history of blocks, it is that history. For a take with a claim, it is the rivals.
 */
export function apply(operation: Operation, stored: State | undefined, now: number, related?: unknown): Outcome {
  const outcome = readOutcome(operation, stored, now);

  // After the clock steps back, time must count from now, even for a caller who is only ever refused.
  const hasClockSteppedBack = stored !== undefined && stored.at > now;
  outcome.changed = hasClockSteppedBack && operation.type !== 'restore';

  if (operation.type === 'take') applyTake(operation, outcome, related);
  if (!isRequest(operation)) applyCorrection(operation, outcome, related);
  if (usesBlockHistory(operation)) applyHistory(outcome, historyAt(related as BlockHistory | undefined, now));

  // Only a take can be refused. The others say whether a request would be refused after them.
  if (operation.type !== 'take') outcome.reason = refusalReason(requestOf(operation).ceiling, outcome);

  if (outcome.changed) writeState(outcome);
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

/** An outcome in which nothing has happened yet. It has the state as it is at `now`. */
function readOutcome(operation: Operation, stored: State | undefined, now: number): Outcome {
  const state = operation.rule.read(stored, now, operation);
  const used = operation.rule.round(state.level);
  return { operation, stored, state, used, added: 0, reason: undefined, taken: false, changed: false, degraded: false };
}

/** Until here, `used` is the level before the operation. */
function writeState(outcome: Outcome): void {
  const { operation, state } = outcome;
  const levelBefore = state.level;
  outcome.used += outcome.added;
  state.level = outcome.used / operation.rule.unitsPerToken;
  operation.rule.write(state, operation, outcome.taken, levelBefore);
}

function applyTake({ units, ceiling, blockMs, claim }: Take, outcome: Outcome, related: unknown): void {
  outcome.reason = refusalReason(ceiling, outcome);

  // A take from the queue must also leave room for the processes that are ahead of it.
  const rivals = claim ? (related as Rivals | undefined) : undefined;
  if (rivals && outcome.used + rivals.claimedUnits > ceiling) outcome.reason ??= 'exhausted';

  if (outcome.reason === undefined) {
    outcome.taken = true;
    outcome.added = units;
    if (units > 0) outcome.changed = true;
  } else if (outcome.reason === 'exhausted') {
    outcome.state.blockedMs = blockMs;
    if (blockMs > 0) outcome.changed = true;
  }
}

function applyCorrection(operation: CorrectingOperation, outcome: Outcome, related: unknown): void {
  const { used, state } = outcome;
  const blockedMsBefore = state.blockedMs;
  // We write `0 - used`, because `-used` would give -0 for an empty state.
  const unitsToEmpty = 0 - used;

  let added = 0;
  switch (operation.type) {
    case 'adjust':
      added = operation.units;
      break;
    case 'pay':
      added = operation.units;
      outcome.taken = true;
      break;
    case 'observe':
      added = Math.max(0, operation.units - used);
      break;
    case 'settle': {
      const result = operation.rule.correct(state, operation, related);
      added = result.units;
      outcome.log = result.log;
      break;
    }
    case 'repay':
      added = unitsToRepay(operation, used);
      break;
    case 'unblock':
      state.blockedMs = 0;
      break;
    case 'reset':
      added = unitsToEmpty;
      state.blockedMs = 0;
      // For a reset, `changed` says whether there was anything to forget. A step of the clock does not count.
      outcome.changed = false;
      break;
  }
  outcome.added = Math.max(unitsToEmpty, added);

  // A new block never shortens one that is running.
  if ('blockMs' in operation) state.blockedMs = Math.max(blockedMsBefore, operation.blockMs);

  const hasBlockChanged = state.blockedMs !== blockedMsBefore;
  const touchesLease = leaseOf(operation) > 0;
  if (outcome.added !== 0 || hasBlockChanged || touchesLease) outcome.changed = true;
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

/**
 * All of `units`, and as many of the doubtful ones as Redis seems to lack. Say that Redis has 10, `units` is 2, and 5
 * are doubtful. If we expect 14, then 2 of the doubtful units are missing, and we add 4 in all.
 */
function unitsToRepay({ units, doubtfulUnits, expectedUnits }: RepayAction, used: number): number {
  const missing = expectedUnits - (used + units);
  // The doubtful units are negative if they were a refund.
  const least = Math.min(0, doubtfulUnits);
  const most = Math.max(0, doubtfulUnits);
  return units + Math.max(least, Math.min(most, missing));
}

/** Why a request with this ceiling would be refused. Undefined if it would be admitted. */
function refusalReason(ceiling: number, { used, added, state }: Outcome): RefusalReason | undefined {
  if (ceiling < 0) return 'too-costly';
  if (state.blockedMs > 0) return 'blocked';
  return used + added > ceiling ? 'exhausted' : undefined;
}
