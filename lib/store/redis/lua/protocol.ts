// The bytes that go to the limits script and come back. The TypeScript and the Lua both take their names from here.
//
// KEYS has the keys of the states first, and then the related keys. Keys and bytes are counted from 1, as in Lua.
//
// ARGV[1], which the Lua calls `input`, has:
//   1. INPUT_HEADER
//   2. Each distinct operation: its type as text that ends with a 0, OPERATION, its kind's numbers, and its details
//   3. A STEP for each operation of each list, in order. Equal operations on different keys share their bytes.
//
// The reply has:
//   1. REPLY_HEADER
//   2. A REFUSED_STEP for each take or peek that did not fit, in order
//   3. For each key of a state: its value as the script found it, or NOTHING
//   4. For each step that has a related key, in order: what RELATED says
//
// To describe each outcome would cost Redis time, so ../batch-reply.ts computes them from the values in the reply.
//
// To add a type of operation: give it a layout here if it has details, write them in `detailsOf` in operations.ts, and
// apply it in correction.ts. Its twin goes into core/apply.ts.
import type { ByteWriter } from '../../../core/bytes.js';
import { Layout, type ValuesOf } from '../../../core/layout.js';

export const INPUT_HEADER = new Layout({
  /** If this is set, the script uses `manualTime` and does not read Redis's clock. */
  isManualTime: 'flag',
  manualTime: 'double',
  /** How many of KEYS are the keys of states. */
  stateCount: 'uint16',
  stepCount: 'uint16',
  /** The byte at which the first step starts. */
  stepsAt: 'uint32',
});

/** A step applies one operation to one key. */
export const STEP = new Layout({
  /** The key's place in KEYS. */
  key: 'uint16',
  /** The byte at which the operation starts. */
  operationAt: 'uint32',
  /** Whether this is the last step of its list. The takes of a list are charged all or nothing. */
  endsList: 'flag',
});

/**
 * Does the same as `STEP.write`. It runs for every decision, and the general method is too slow for that.
 * test/store/protocol.spec.ts fails if the two differ.
 */
export function writeStep(input: ByteWriter, { key, operationAt, endsList }: ValuesOf<typeof STEP>): void {
  input.uint16(key);
  input.uint32(operationAt);
  input.byte(endsList ? 1 : 0);
}

/** What every operation has. A number that does not apply to its type is 0. core/action.ts explains the last three. */
export const OPERATION = new Layout({
  /** Which kind's functions to call: see kinds.ts. */
  formatNumber: 'byte',
  /** What the related key holds. It is one of RELATED. */
  related: 'byte',
  /** The related key's place in KEYS. */
  relatedKey: 'uint16',
  /** Whether a refusal of this take refuses its whole list. */
  enforced: 'flag',
  /** Whether the state must be written even if its level stays the same, because a lease in it changes. */
  changesLease: 'flag',
  unitsPerToken: 'double',
  units: 'double',
  blockMs: 'double',
  ceiling: 'double',
});

/** An operation may use one *related key* beside the key of its state. These are named as in `relatedId`. */
export const RELATED = {
  none: 0,
  /** The claims of the processes that wait. The reply has RIVALS after HAS_RIVALS, or NOTHING if no other waits. */
  claims: 1,
  /** The caller's history of blocks. The reply has it as it was found, or NOTHING. */
  blocks: 2,
  /** The log of a settle. The reply has it as it was found, or NOTHING. */
  refunds: 3,
  /** The base of a restore. The reply has the state's value after the restore, or NOTHING. */
  base: 4,
} as const;

/** The details of a take or a peek with a claim: see `Claim` in core/claim.ts. */
export const CLAIM = new Layout({
  owner: 'double',
  priority: 'double',
  /** The cost of the process's next call, in tokens. */
  nextCost: 'double',
  wanted: 'double',
  keptSince: 'double',
  keepMs: 'double',
});

/** The details of a take whose blocks grow. A BLOCK_LENGTH for each of them follows. */
export const GROWING_BLOCKS = new Layout({ lengthCount: 'uint32' });
export const BLOCK_LENGTH = new Layout({ lengthMs: 'double' });

/** The details of a settle: see `SettleAction` and `PastCharge` in core/action.ts. */
export const SETTLE = new Layout({
  order: 'double',
  chargedAt: 'double',
  chargeOrder: 'double',
  chargedTokens: 'double',
  levelBefore: 'double',
  /** When the level that the charge left would be back at 0. */
  chargeEndsAt: 'double',
});

/** The details of a repayment: see `RepayAction` in core/action.ts. */
export const REPAY = new Layout({
  doubtfulUnits: 'double',
  expectedUnits: 'double',
  /** The history of blocks that the process kept in the outage, if it has one. */
  ownBlockCount: 'double',
  ownBlockEndsAt: 'double',
});

/** The details of a restore: see `RestoreAction` in core/action.ts. The value that the process saw follows. */
export const RESTORE = new Layout({
  returnedAt: 'double',
  wasEmpty: 'flag',
  isFailover: 'flag',
  holdsSlots: 'flag',
  seenAt: 'double',
  /** The length of the value that follows. */
  seenBytes: 'uint32',
});

export const REPLY_HEADER = new Layout({
  /** The time at which all the steps were applied. */
  now: 'double',
  refusedCount: 'uint16',
});

/** Steps are counted from 0. */
export const REFUSED_STEP = new Layout({ step: 'uint16' });

/** See `Rivals` in core/claim.ts. */
export const RIVALS = new Layout({ claimedUnits: 'double' });
/** In a reply, this one byte comes before RIVALS. */
export const HAS_RIVALS = 1;

/** In a reply, this one byte stands for a value that is missing or damaged. No stored value starts with it. */
export const NOTHING = 0;
