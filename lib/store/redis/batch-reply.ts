import { applyAll, lifetimeMs, refuses } from '../../core/apply.js';
import { ByteReader } from '../../core/bytes.js';
import type { Rivals } from '../../core/claim.js';
import type { ValuesOf } from '../../core/layout.js';
import type { Operation, Outcome } from '../../core/operation.js';
import type { State } from '../../core/state.js';
import { decodeBlockHistory } from './lua/block-history.js';
import { decodeRivals } from './lua/claims.js';
import { NOTHING, REFUSED_STEP, type RELATED, REPLY_HEADER, type STEP } from './lua/protocol.js';

/** A step as it was sent, and what the related key of its operation holds. */
export type Step = ValuesOf<typeof STEP> & { readonly related: keyof typeof RELATED };

export interface BatchReply {
  /** Redis's clock. */
  readonly now: number;
  /** For each list, the outcome of each of its operations. */
  readonly outcomes: Outcome[][];
  /** An operation that Redis and core/ decided differently. That would be a bug in one of them. */
  readonly disputed: Operation | undefined;
}

/**
 * Turns one reply of the limits script into outcomes. The reply has only Redis's verdicts, and the states as the script
 * found them. So we replay the steps on those states with core/apply.ts, and check that we reach the same verdicts.
 */
export class ReplyReader {
  private readonly bytes: ByteReader;
  private readonly now: number;
  /** In ascending order. */
  private readonly refusedSteps: number[] = [];
  /** For each key, its state after the steps that we have replayed. A step counts keys from 1, and this list from 0. */
  private readonly states: (State | undefined)[];
  /** The first step of the list that we replay. */
  private firstStep = 0;
  /** The index in `refusedSteps` of the next refusal. */
  private nextRefusal = 0;
  private disputed: Operation | undefined;

  /** @param firstUses For each key of a state, the first operation on it. */
  constructor(
    reply: Buffer,
    private readonly steps: readonly Step[],
    firstUses: readonly Operation[],
    private readonly sentAt: number | undefined,
  ) {
    this.bytes = new ByteReader(reply);
    const { now, refusedCount } = REPLY_HEADER.read(this.bytes);
    this.now = now;
    for (let i = 0; i < refusedCount; i++) this.refusedSteps.push(REFUSED_STEP.read(this.bytes).step);
    this.states = firstUses.map((operation) => this.readState(operation));
  }

  read(lists: readonly (readonly Operation[])[]): BatchReply {
    const outcomes = lists.map((list) => this.replay(list));
    if (!this.bytes.isAtEnd) throw new RangeError('the reply is longer than expected');
    return { now: this.now, outcomes, disputed: this.disputed };
  }

  private replay(list: readonly Operation[]): Outcome[] {
    const related = this.hasRelatedKey(list) ? list.map(this.readRelated) : undefined;
    const outcomes = applyAll(list, list.map(this.stateOf), this.now, related);

    for (let i = 0; i < outcomes.length; i++) {
      const outcome = outcomes[i];
      const step = this.steps[this.firstStep + i];
      if (step.related === 'claims' && related![i]) outcome.rivals = related![i] as Rivals;
      if (outcome.changed) this.states[step.key - 1] = asStored(outcome);
      this.checkVerdict(outcome, this.firstStep + i, outcomes);
    }
    this.firstStep += list.length;
    return outcomes;
  }

  private hasRelatedKey(list: readonly Operation[]): boolean {
    for (let i = 0; i < list.length; i++) {
      if (this.steps[this.firstStep + i].related !== 'none') return true;
    }
    return false;
  }

  /** The state that the operation at `index` in the list finds. */
  private readonly stateOf = (_: Operation, index: number): State | undefined =>
    this.states[this.steps[this.firstStep + index].key - 1];

  /** Reads the related value of the operation at `index` in the list, in the form that `applyAll` takes. */
  private readonly readRelated = (operation: Operation, index: number): unknown => {
    const { key, related } = this.steps[this.firstStep + index];
    switch (related) {
      case 'claims':
        return decodeRivals(this.bytes);
      case 'blocks':
        return decodeBlockHistory(this.bytes);
      case 'refunds':
        return operation.rule.format.decodeLog!(this.bytes);
      case 'base':
        // We cannot compute a restore, so the script tells us the state after it.
        this.states[key - 1] = this.readState(operation);
        return undefined;
      case 'none':
        return undefined;
    }
  };

  private readState({ rule }: Operation): State | undefined {
    const firstByte = this.bytes.byte();
    return firstByte === NOTHING ? undefined : rule.format.decode(this.bytes, firstByte);
  }

  /** Compares our verdict on a step with Redis's. Redis has acted on its own, so that one stands. */
  private checkVerdict(outcome: Outcome, step: number, list: readonly Outcome[]): void {
    const { refusedSteps, nextRefusal } = this;
    const redisRefused = nextRefusal < refusedSteps.length && refusedSteps[nextRefusal] === step;
    if (redisRefused) {
      outcome.sentAt = this.sentAt;
      this.nextRefusal++;
    }

    const weRefused = outcome.reason !== undefined;
    if (redisRefused === weRefused) return;
    // Redis gives no verdict on a correction.
    const { type } = outcome.operation;
    if (type !== 'take' && type !== 'peek') return;

    this.disputed = outcome.operation;
    outcome.reason = redisRefused ? 'exhausted' : undefined;
    const isListAdmitted = !list.some(refuses);
    for (const each of list) each.taken = isListAdmitted && each.operation.type === 'take' && !each.reason;
  }
}

/** The script deletes a state that no longer matters. */
function asStored(outcome: Outcome): State | undefined {
  return lifetimeMs(outcome) > 0 ? outcome.state : undefined;
}
