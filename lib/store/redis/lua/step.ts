// What the limits script does for one step: the twin of `apply` in core/apply.ts. Start at APPLY_STEP_LUA, at the end.
//
// A function call is slow in Lua, so the parts are pieces of text that are pasted into the loop in limits.ts. They
// share its variables, among them the fields of STEP and OPERATION in protocol.ts. Each part lists what it sets.
import { BLOCK_HISTORY_LUA } from './block-history.js';
import { CLAIMS_LUA } from './claims.js';
import { APPLY_CORRECTION_LUA, LOAD_SETTLE_LUA } from './correction.js';
import { chooseFunctions, KIND_NUMBERS } from './kinds.js';
import { OPERATION_STRUCT, OPERATION_VARIABLES } from './operations.js';
import { HAS_RIVALS, REFUSED_STEP, RELATED, RIVALS } from './protocol.js';
import { BASE_MS, RESTORE_LUA } from './restore.js';

/**
 * The Lua variable `pending` is a chain of the writes that wait for the end of their list, the newest first. These are
 * the places in one link. Named fields would make stacked limits 3% slower.
 */
const PENDING = { key: 1, value: 2, lifetimeMs: 3, earlier: 4 };

/** Gives Lua that adds a link to that chain. */
function addPending(key: string, value: string, lifetimeMs: string): string {
  return `pending = { ${key}, ${value}, ${lifetimeMs}, pending }`;
}

/** Reads the step's operation. Sets: the fields of the operation, isRequest, read, write, settle, correct. */
const LOAD_OPERATION_LUA = `
  ${OPERATION_VARIABLES} = decode(${OPERATION_STRUCT}, input, operationAt)
  loadedOperationAt = operationAt
  isRequest = type == 'take' or type == 'peek'
  if formatNumber ~= loadedFormatNumber then
    ${chooseFunctions('read', 'write')}
    loadedFormatNumber = formatNumber
  end
  if type == 'settle' then
    ${LOAD_SETTLE_LUA}
  end`;

/** Finds what the key's state has become by now. Declares: writtenAt, level, blockedMs, own, and `used` in units. */
const READ_STATE_LUA = `
  local value = values[key]
  local writtenAt, level, blockedMs, own = read(value, now, type, ${KIND_NUMBERS.names})
  -- The process must not try to decode a value that is missing or damaged.
  if not writtenAt and value == found[key] then
    found[key] = NOTHING
    values[key] = NOTHING
  end
  if blockedMs < 0 then blockedMs = 0 end

  -- This rounds to the nearest unit without a call of math.floor.
  local used = 0
  if level > 0 then
    used = level * unitsPerToken + 0.5
    used = used - used % 1
  end`;

/** Stores this process's claim, and finds what a take must leave for the others. Sets: claimedUnits. */
const APPLY_CLAIM_LUA = `
  applyClaim = applyClaim or ${CLAIMS_LUA}
  local canTake = type == 'take' and blockedMs == 0
  local spareUnits = canTake and ceiling - used or -1
  local unitsToLeave, newClaims, claimsLifetimeMs =
    applyClaim(type, values[relatedKey], detailsAt, units, ceiling, spareUnits, unitsPerToken)

  if unitsToLeave then
    relatedReply = relatedReply .. '\\${HAS_RIVALS}' .. encode(${RIVALS.struct}, unitsToLeave)
    if type == 'take' then claimedUnits = unitsToLeave end
  else
    relatedReply = relatedReply .. NOTHING
  end

  if claimedUnits > spareUnits then
    values[relatedKey] = newClaims
    lifetimes[relatedKey] = claimsLifetimeMs
  elseif newClaims ~= values[relatedKey] then
    -- The new claims count this take as served, which is true only if its whole list is admitted.
    ${addPending('relatedKey', 'newClaims', 'claimsLifetimeMs')}
  end`;

/** Decides a take or a peek. The twin of `applyTake`. Sets: used, blockedMs, taken, startsBlock, mustWrite. */
const APPLY_REQUEST_LUA = `
  if blockedMs > 0 or used + claimedUnits > ceiling then
    refusedReply = refusedReply .. encode(${REFUSED_STEP.struct}, ${REFUSED_STEP.names})
    if enforced == 1 then isListAdmitted = false end
    -- A caller who is blocked already gets no new block, and nor does a cost that can never fit.
    startsBlock = blockMs > 0 and blockedMs == 0 and ceiling >= 0
    if startsBlock then
      blockedMs = blockMs
      mustWrite = true
    end
  elseif type == 'take' then
    taken = true
    used = used + units
    if units > 0 then mustWrite = true end
  end`;

/** Applies a restore, which stores the key's new value by itself. Sets: mustWrite. */
const APPLY_RESTORE_LUA = `
  local restore = ${RESTORE_LUA}
  local newBase, newValue, lifetimeMs =
    restore(values[key], values[relatedKey], detailsAt, read, write, ${KIND_NUMBERS.names})
  values[relatedKey] = newBase
  lifetimes[relatedKey] = ${BASE_MS}
  if newValue then
    values[key] = lifetimeMs > 0 and newValue or NOTHING
    lifetimes[key] = lifetimeMs
  end
  relatedReply = relatedReply .. values[key]
  mustWrite = false`;

/** Updates the caller's history of blocks, which says how long a new block is. Sets: blockedMs. */
const APPLY_HISTORY_LUA = `
  local applyHistory = ${BLOCK_HISTORY_LUA}
  local foundHistory, newHistory, historyLifetimeMs, newBlockMs =
    applyHistory(type, values[relatedKey], detailsAt, startsBlock)
  relatedReply = relatedReply .. foundHistory
  if newHistory then
    values[relatedKey] = newHistory
    lifetimes[relatedKey] = historyLifetimeMs
  end
  if startsBlock then blockedMs = newBlockMs end`;

/** Makes the key's new value. Sets: values and lifetimes, or for a take that must wait for its list, pending. */
const WRITE_STATE_LUA = `
  local newLevel = used / unitsPerToken
  local newValue, lifetimeMs = write(newLevel, blockedMs, own, now, type, taken, level, ${KIND_NUMBERS.names})
  if blockedMs > lifetimeMs then lifetimeMs = blockedMs end
  -- A key that is going to be deleted must be missing for the rest of the batch too.
  if lifetimeMs == 0 then newValue = NOTHING end

  -- The last take of a list that is admitted has nothing to wait for.
  if taken and (endsList == 0 or not isListAdmitted) then
    ${addPending('key', 'newValue', 'lifetimeMs')}
  else
    values[key] = newValue
    lifetimes[key] = lifetimeMs
  end`;

/** Charges the pending takes of a list that is admitted, and otherwise drops them. Sets: pending, isListAdmitted. */
const END_LIST_LUA = `
  while pending and isListAdmitted do
    local pendingKey = pending[${PENDING.key}]
    values[pendingKey] = pending[${PENDING.value}]
    lifetimes[pendingKey] = pending[${PENDING.lifetimeMs}]
    pending = pending[${PENDING.earlier}]
  end
  pending = nil
  isListAdmitted = true`;

export const APPLY_STEP_LUA = `
  if operationAt ~= loadedOperationAt then
    ${LOAD_OPERATION_LUA}
  end

  ${READ_STATE_LUA}

  local claimedUnits = 0
  if related == ${RELATED.claims} then
    ${APPLY_CLAIM_LUA}
  end

  local taken = false
  local startsBlock = false
  -- After the clock steps back, time must count from now, even for a caller who is only ever refused.
  local mustWrite = writtenAt and writtenAt > now
  if isRequest then
    ${APPLY_REQUEST_LUA}
  elseif type == 'restore' then
    ${APPLY_RESTORE_LUA}
  else
    ${APPLY_CORRECTION_LUA}
  end

  if related == ${RELATED.blocks} then
    ${APPLY_HISTORY_LUA}
  end

  if mustWrite then
    ${WRITE_STATE_LUA}
  end

  if endsList == 1 then
    ${END_LIST_LUA}
  end`;
