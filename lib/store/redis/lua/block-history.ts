import type { Action } from '../../../core/action.js';
import { type BlockHistory, FORGIVEN_AFTER_MS, NO_BLOCKS } from '../../../core/block-history.js';
import type { ByteReader } from '../../../core/bytes.js';

const FORMAT = 0xb4;
const VALUE_BYTES = 17;

/**
 * The twin of core/block-history.ts, as a Lua function.
 *
 * It takes the operation's type, where its `historyNumbers` start in the input, the stored history, and whether a take
 * starts a block. It gives the history as it was found. If that changes, it also gives the new value, how long that
 * matters, and the length of the block that starts.
 */
export const BLOCK_HISTORY_LUA = `function(type, start, value, startsBlock)
  local found, count, endsAt = NOTHING, 0, 0
  if value and #value == ${VALUE_BYTES} and value:byte(1) == ${FORMAT} then
    local storedCount, storedEndsAt = decode('<dd', value, 2)
    local isSound = storedCount >= 1 and storedCount % 1 == 0 and storedEndsAt < 1e16
    if isSound and storedEndsAt + ${FORGIVEN_AFTER_MS} - now > 0 then
      found, count, endsAt = value, storedCount, storedEndsAt
    end
  end

  local blockMs
  if type == 'reset' then
    return found, NOTHING, 0
  elseif type == 'repay' then
    local ownCount, ownEndsAt = decode('<dd', input, start)
    count = math.max(count, ownCount)
    endsAt = math.max(endsAt, ownEndsAt)
  elseif startsBlock then
    local stepCount, firstStep = decode('<d', input, start)
    blockMs = decode('<d', input, firstStep + 8 * math.min(count, stepCount - 1))
    count = count + 1
    endsAt = now + blockMs
  else
    return found
  end
  local lifetimeMs = math.max(0, endsAt + ${FORGIVEN_AFTER_MS} - now)
  return found, encode('<Bdd', ${FORMAT}, count, endsAt), lifetimeMs, blockMs
end`;

/** What the function above reads from the input, for an action that uses the history. */
export function historyNumbers(action: Action): number[] {
  if (action.type === 'take') return [action.blockSteps!.length, ...action.blockSteps!];
  return action.type === 'repay' ? [action.history!.count, action.history!.endsAt] : [];
}

export function decodeBlockHistory(bytes: ByteReader): BlockHistory {
  return bytes.byte() === FORMAT ? { count: bytes.double(), endsAt: bytes.double() } : NO_BLOCKS;
}
