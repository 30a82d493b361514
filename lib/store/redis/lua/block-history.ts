// How Redis stores a caller's history of blocks, and the Lua twin of core/block-history.ts.
import { type BlockHistory, FORGIVEN_AFTER_MS, NO_BLOCKS } from '../../../core/block-history.js';
import type { ByteReader } from '../../../core/bytes.js';
import { Layout } from '../../../core/layout.js';
import { BLOCK_LENGTH, GROWING_BLOCKS, REPAY } from './protocol.js';

/** A stored history is this byte, followed by HISTORY. */
const FORMAT = 0xb4;
const HISTORY = new Layout({ count: 'double', endsAt: 'double' });
/** A history is damaged if its last block ends this late. */
const LATEST_END = 1e16;

/**
 * Input:
 *   type         'take', 'reset' or 'repay'
 *   value        the stored history, or false
 *   detailsAt    the byte of the input at which the operation's details start
 *   startsBlock  whether a take was refused, and so starts a block
 *
 * Output:
 *   foundHistory  the history as it was found, or NOTHING if it is missing, damaged or forgiven
 *   newHistory    the history to store, or nil to leave it as it is
 *   lifetimeMs    how long to keep the new history
 *   newBlockMs    the length of the block that starts, if one does
 */
export const BLOCK_HISTORY_LUA = `function(type, value, detailsAt, startsBlock)
  local foundHistory = NOTHING
  local ${HISTORY.names}
  if value and #value == ${1 + HISTORY.bytes} and value:byte(1) == ${FORMAT} then
    ${HISTORY.names} = decode(${HISTORY.struct}, value, 2)
    local isSound = count >= 1 and count % 1 == 0 and endsAt < ${LATEST_END}
    local isRemembered = endsAt + ${FORGIVEN_AFTER_MS} - now > 0
    if isSound and isRemembered then foundHistory = value end
  end
  if foundHistory == NOTHING then
    count = 0
    endsAt = 0
  end

  local newBlockMs
  if type == 'reset' then
    return foundHistory, NOTHING, 0
  elseif type == 'repay' then
    -- Redis and the process may have given the same blocks, so we do not add them up.
    local ${REPAY.names} = decode(${REPAY.struct}, input, detailsAt)
    count = math.max(count, ownBlockCount)
    endsAt = math.max(endsAt, ownBlockEndsAt)
  elseif startsBlock then
    local ${GROWING_BLOCKS.names}, lengthsAt = decode(${GROWING_BLOCKS.struct}, input, detailsAt)
    -- The last length repeats.
    local index = math.min(count, lengthCount - 1)
    newBlockMs = decode(${BLOCK_LENGTH.struct}, input, lengthsAt + index * ${BLOCK_LENGTH.bytes})
    count = count + 1
    endsAt = now + newBlockMs
  else
    return foundHistory
  end

  local newHistory = string.char(${FORMAT}) .. encode(${HISTORY.struct}, ${HISTORY.names})
  local lifetimeMs = math.max(0, endsAt + ${FORGIVEN_AFTER_MS} - now)
  return foundHistory, newHistory, lifetimeMs, newBlockMs
end`;

export function decodeBlockHistory(bytes: ByteReader): BlockHistory {
  return bytes.byte() === FORMAT ? HISTORY.read(bytes) : NO_BLOCKS;
}
