// The parts of a step for a correction, which is any operation but a take or a peek. Only a restore has a part of its
// own, in restore.ts. They are pasted into step.ts, and share its variables.
import { chooseFunctions, KIND_NUMBERS } from './kinds.js';
import { RELATED, REPAY, SETTLE } from './protocol.js';

/** Reads the details of a settle, once for all the steps that share it. Sets: settle, correct. */
export const LOAD_SETTLE_LUA = `
  local ${SETTLE.names} = decode(${SETTLE.struct}, input, detailsAt)
  settle = { units = units, unitsPerToken = unitsPerToken, ${SETTLE.tableFields} }
  ${chooseFunctions('correct')}`;

/** Asks the kind how much of a settle still applies, and stores the log if the settle has one. Sets: added. */
const APPLY_SETTLE_LUA = `
  local foundLog, newLog, logLifetimeMs
  added, foundLog, newLog, logLifetimeMs = correct(settle, used, own, now, values[relatedKey], ${KIND_NUMBERS.names})
  if related == ${RELATED.refunds} then relatedReply = relatedReply .. (foundLog or NOTHING) end
  if newLog then
    values[relatedKey] = newLog
    lifetimes[relatedKey] = logLifetimeMs
  end`;

/** The twin of `unitsToRepay` in core/apply.ts. Sets: added. */
const APPLY_REPAYMENT_LUA = `
  local ${REPAY.names} = decode(${REPAY.struct}, input, detailsAt)
  -- Redis may have the doubtful units already, so they count only as far as the level differs from the expected one.
  local missingUnits = expectedUnits - (used + units)
  local leastUnits = math.min(0, doubtfulUnits)
  local mostUnits = math.max(0, doubtfulUnits)
  added = units + math.max(leastUnits, math.min(mostUnits, missingUnits))`;

/**
 * The twin of `applyCorrection` in core/apply.ts. A block, a read and a renewal need no branch, because they add no units.
 * Sets: used, blockedMs, taken, mustWrite.
 */
export const APPLY_CORRECTION_LUA = `
  local added = 0
  local blockedMsBefore = blockedMs
  if type == 'settle' then
    ${APPLY_SETTLE_LUA}
  elseif type == 'adjust' then
    added = units
  elseif type == 'pay' then
    added = units
    taken = true
  elseif type == 'observe' then
    added = math.max(0, units - used)
  elseif type == 'repay' then
    ${APPLY_REPAYMENT_LUA}
  elseif type == 'unblock' then
    blockedMs = 0
  elseif type == 'reset' then
    added = -used
    blockedMs = 0
    -- A reset writes only if there was something to forget.
    mustWrite = false
  end

  if blockMs > blockedMs then blockedMs = blockMs end
  if added < -used then added = -used end
  used = used + added
  if added ~= 0 or blockedMs ~= blockedMsBefore or changesLease == 1 then mustWrite = true end`;
