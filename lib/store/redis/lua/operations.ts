// Turns one operation into the bytes that protocol.ts describes, and has the Lua that reads them again.
import { claimOf, leaseOf, usesBlockHistory } from '../../../core/action.js';
import { NO_BLOCKS } from '../../../core/block-history.js';
import type { ByteWriter } from '../../../core/bytes.js';
import { needsLog, type Operation } from '../../../core/operation.js';
import { formatNumberOf, KIND_NUMBERS, writeKindNumbers } from './kinds.js';
import { BLOCK_LENGTH, CLAIM, GROWING_BLOCKS, OPERATION, RELATED, REPAY, RESTORE, SETTLE } from './protocol.js';

const NO_DETAILS = Buffer.alloc(0);

/** An operation as one call of the script carries it. Several steps may share it. */
export class ScriptOperation {
  /** What its related key holds. */
  readonly related: keyof typeof RELATED;
  /** The related key's place in KEYS. The batch sets it, once the keys of all states have their places. */
  relatedKey = 0;
  private readonly details: Buffer;

  /** @param startsAt The byte of the input at which it starts. */
  constructor(
    readonly operation: Operation,
    readonly startsAt: number,
  ) {
    this.related = relatedOf(operation);
    this.details = detailsOf(operation);
  }

  get bytes(): number {
    const typeBytes = this.operation.type.length + 1;
    return typeBytes + OPERATION.bytes + KIND_NUMBERS.bytes + this.details.length;
  }

  write(input: ByteWriter, redisTime: number): void {
    const { operation } = this;
    const { type, rule } = operation;
    input.text(type).byte(0);
    OPERATION.write(input, {
      formatNumber: formatNumberOf(rule.format),
      related: RELATED[this.related],
      relatedKey: this.relatedKey,
      enforced: type === 'take' && rule.enforced,
      changesLease: leaseOf(operation) > 0,
      unitsPerToken: rule.unitsPerToken,
      units: 'units' in operation ? operation.units : 0,
      blockMs: 'blockMs' in operation ? operation.blockMs : 0,
      ceiling: 'ceiling' in operation ? operation.ceiling : 0,
    });
    writeKindNumbers(input, operation, redisTime);
    if (this.details.length > 0) input.bytes(this.details);
  }
}

/** The Lua variables that describe an operation. `detailsAt` is the byte of the input at which its details start. */
export const OPERATION_VARIABLES = `type, ${OPERATION.names}, ${KIND_NUMBERS.names}, detailsAt`;

/** The format of `struct` that reads all those variables in one call. The `s` is the type. */
export const OPERATION_STRUCT = `'<s${OPERATION.letters}${KIND_NUMBERS.letters}'`;

function relatedOf(operation: Operation): keyof typeof RELATED {
  if (operation.type === 'restore') return 'base';
  if (claimOf(operation)) return 'claims';
  if (usesBlockHistory(operation)) return 'blocks';
  if (needsLog(operation)) return 'refunds';
  return 'none';
}

/** The bytes that only some operations have. */
function detailsOf(operation: Operation): Buffer {
  const claim = claimOf(operation);
  if (claim) {
    const { owner, priority, cost, wanted, keptSince, keepMs } = claim;
    return CLAIM.encode({ owner, priority, nextCost: cost, wanted, keptSince, keepMs });
  }

  switch (operation.type) {
    case 'take': {
      if (!usesBlockHistory(operation)) return NO_DETAILS;
      const lengths = operation.blockSteps!.map((lengthMs) => BLOCK_LENGTH.encode({ lengthMs }));
      return Buffer.concat([GROWING_BLOCKS.encode({ lengthCount: lengths.length }), ...lengths]);
    }
    case 'settle': {
      const { rule, order, charge } = operation;
      return SETTLE.encode({
        order,
        chargedAt: charge.state.at,
        chargeOrder: charge.order,
        chargedTokens: charge.tokens,
        levelBefore: charge.levelBefore,
        chargeEndsAt: charge.state.at + rule.msUntil(charge.state, 0),
      });
    }
    case 'repay': {
      const { doubtfulUnits, expectedUnits, history = NO_BLOCKS } = operation;
      return REPAY.encode({
        doubtfulUnits,
        expectedUnits,
        ownBlockCount: history.count,
        ownBlockEndsAt: history.endsAt,
      });
    }
    case 'restore': {
      const { rule, returnedAt, wasEmpty, isFailover, seenAt, seen } = operation;
      const { holdsSlots } = rule;
      const fields = RESTORE.encode({ returnedAt, wasEmpty, isFailover, holdsSlots, seenAt, seenBytes: seen.length });
      return Buffer.concat([fields, seen]);
    }
    default:
      return NO_DETAILS;
  }
}
