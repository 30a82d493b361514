import { claimOf, leaseOf, usesBlockHistory } from '../../../core/action.js';
import type { ByteWriter } from '../../../core/bytes.js';
import type { Format } from '../../../core/format.js';
import type { Operation } from '../../../core/operation.js';
import { KINDS } from '../../../kinds/index.js';
import { historyNumbers } from './block-history.js';
import { CLAIM_BYTES, writeClaim } from './claims.js';

/** The script knows a format by its place in this list. */
export const FORMATS = [...new Set(KINDS.map(({ format }) => format))];

/** What every operation starts with, as Lua's `struct` describes it. A correction may have more: see correction.ts. */
export const OPERATION_LAYOUT = '<sBHBBddddddddd';
/** The same in bytes, without the letters of the type. */
export const OPERATION_BYTES = 78;
/** What a repayment has after that. */
export const REPAY_BYTES = 16;

export function bytesOf(operation: Operation): number {
  const { type } = operation;
  const more =
    type === 'restore' ? 22 + operation.seen.length : type === 'settle' ? 48 : type === 'repay' ? REPAY_BYTES : 0;
  const historyBytes = usesBlockHistory(operation) ? 8 * historyNumbers(operation).length : 0;
  const claimBytes = claimOf(operation) ? CLAIM_BYTES : 0;
  return type.length + OPERATION_BYTES + historyBytes + claimBytes + more;
}

/** @param relatedKey Its place in KEYS, or 0. */
export function writeOperation(input: ByteWriter, operation: Operation, relatedKey: number, redisTime: number): void {
  const { type, rule } = operation;
  input
    .text(type)
    .byte(0)
    .byte(FORMATS.indexOf(rule.format) + 1)
    .uint16(relatedKey)
    .byte(Number(type === 'take' && rule.enforced))
    .byte(Number(type === 'restore' ? rule.holdsSlots : leaseOf(operation) > 0))
    .double(rule.unitsPerToken)
    .double('units' in operation ? operation.units : 0)
    .double('blockMs' in operation ? operation.blockMs : 0)
    .double('ceiling' in operation ? operation.ceiling : 0);
  rule.format.numbers.write(input, rule.scriptNumbers(operation, redisTime));
  for (let bytes = rule.format.numbers.bytes; bytes < 5 * 8; bytes += 8) input.double(0);
  const claim = claimOf(operation);
  if (claim) writeClaim(input, claim);
  if (type === 'repay') input.double(operation.doubtfulUnits).double(operation.expectedUnits);
  if (usesBlockHistory(operation)) for (const number of historyNumbers(operation)) input.double(number);
  if (type === 'restore') {
    input.double(operation.returnedAt).byte(Number(operation.wasEmpty)).byte(Number(operation.isFailover));
    input.double(operation.seenAt).uint32(operation.seen.length).bytes(operation.seen);
  }
  if (type === 'settle') {
    const { state, order, tokens, levelBefore } = operation.charge;
    input.double(operation.order).double(state.at).double(order).double(tokens).double(levelBefore);
    input.double(state.at + rule.msUntil(state, 0));
  }
}

/** Lua that sets `names` to those functions of the format whose number is in `format`. Redis then makes no others. */
export function chooseFunctions(...names: (keyof Format['lua'])[]): string {
  const branches = FORMATS.map(
    ({ lua }, i) => `if format == ${i + 1} then\n${names.map((name) => `${name} = ${lua[name]}\n`).join('')}`,
  );
  return `${branches.join('else')}end`;
}
