import type { Operation } from '../../../core/operation.js';
import { KINDS } from '../../../kinds/index.js';

/** The script knows a format by its place in this list. */
export const FORMATS = [...new Set(KINDS.map(({ format }) => format))];

/** The numbers that every kind of limit needs for this operation. `READ_OPERATION_LUA` reads them. */
export function numbersOf(operation: Operation): number[] {
  const { unitsPerToken, enforced } = operation.rule;
  const common = [
    unitsPerToken,
    'units' in operation ? operation.units : 0,
    'blockMs' in operation ? operation.blockMs : 0,
  ];
  switch (operation.type) {
    case 'take':
      return [...common, operation.ceiling, Number(enforced), Number(operation.queues)];
    case 'peek':
      return [...common, operation.ceiling, 0, 0];
    case 'settle': {
      const { state, order, tokens, levelBefore } = operation.charge;
      return [...common, operation.order, state.at, order, tokens, levelBefore];
    }
    case 'repay':
      return [...common, operation.doubtfulUnits, operation.expectedUnits];
    default:
      return common;
  }
}

/** An operation's bytes are its type as text that ends with 0, its format, its related key or 0, and then its numbers. */
export const READ_OPERATION_LUA = `
local FORMATS = {
${FORMATS.map(({ lua }) => lua).join(',\n')}
}

-- Only a take and a peek have a ceiling.
local function readOperation(input, offset, now)
  local type, format, relatedKey, unitsPerToken, units, blockMs, offset = decode('<sBHddd', input, offset)
  local op = {
    type = type, relatedKey = relatedKey, unitsPerToken = unitsPerToken, units = units, blockMs = blockMs,
    ceiling = false, enforced = false, queues = false, read = false, write = false, correct = false,
  }
  if type == 'take' or type == 'peek' then
    local enforced, queues
    op.ceiling, enforced, queues, offset = decode('<ddd', input, offset)
    op.enforced, op.queues = enforced == 1, queues == 1
  elseif type == 'settle' then
    op.order, op.chargedAt, op.chargeOrder, op.chargedTokens, op.levelBefore, offset = decode('<ddddd', input, offset)
  elseif type == 'repay' then
    op.doubtfulUnits, op.expectedUnits, offset = decode('<dd', input, offset)
  end
  op.read, op.write, op.correct = FORMATS[format](now, input, offset)
  return op
end`;
