// How Redis stores a window, and the Lua twins of the methods in rule.ts. core/format.ts describes their arguments.
import { ByteWriter } from '../../core/bytes.js';
import { type Format, LARGEST_SOUND_NUMBER } from '../../core/format.js';
import { Layout, type ValuesOf } from '../../core/layout.js';
import type { State } from '../../core/state.js';

export interface WindowState extends State {
  /** The length of the window. It may no longer be the limit's. */
  perMs: number;
  /** How far the clock has stepped back in all. The times in `entries` are that far ahead of it. */
  offsetMs: number;
  /** Oldest first. */
  entries: readonly Entry[];
}

/** The charges of one moment, or of one slice of time. They all count until the last of them leaves the window. */
export interface Entry {
  readonly firstAt: number;
  readonly lastAt: number;
  readonly tokens: number;
}

/** Charges in one slice share an entry. So a charge counts at most 2% too long, and 51 entries are enough. */
export const SLICES = 50;
/** Up to this capacity, each charge has an entry of its own. A longer list is merged by slices, which bounds a key. */
export const MAX_ENTRIES = 100;
/** The first byte of a stored window. The value is a header, followed by `count` entries, the oldest first. */
const FORMAT = 0xa1;
const HEADER = new Layout({
  format: 'byte',
  level: 'double',
  writtenAt: 'double',
  blockedMs: 'double',
  perMs: 'double',
  offsetMs: 'double',
  count: 'uint16',
});
const ENTRY = new Layout({ firstAt: 'double', lastAt: 'double', tokens: 'double' });

/** What the rule's `scriptNumbers` gives to the Lua below. */
const NUMBERS = new Layout({
  /** The length of the window under the rule. The stored length may be another. */
  declaredMs: 'double',
  unitsPerToken: 'double',
  /** 1 if each charge gets an entry of its own, and 0 if the charges of one slice share an entry. */
  isExact: 'double',
  /** For a settle: when its charge was made, on the clock of the entries. */
  chargedAt: 'double',
  /** For a settle: 1 if its charge was made in an outage, and otherwise 0. */
  isDegraded: 'double',
});
export type WindowNumbers = ValuesOf<typeof NUMBERS>;

/** What `read` gives for a value that is missing or damaged. */
const NO_STATE_LUA = `nil, 0, 0, { value = '', oldest = 1, perMs = declaredMs, offsetMs = 0 }`;

/** Whether the entry in `firstAt` and `lastAt` may hold the charge of a settle. The twin of `mayHold` in entries.ts. */
const MAY_HOLD_LUA = '(lastAt >= chargedAt and (isDegraded == 1 or firstAt <= chargedAt))';

/**
 * The entries stay bytes, because a take usually looks only at the oldest and the newest.
 *
 * Input:  value, now, type, and NUMBERS
 * Output: writtenAt, level, blockedMs, and as `own` a table of the window:
 *   value            the stored bytes
 *   oldest           the byte of `value` at which the first entry starts that is still in the window
 *   perMs, offsetMs  as in `WindowState`
 */
const READ_LUA = `function(value, now, type, ${NUMBERS.names})
  if not value or #value < ${HEADER.bytes} then return ${NO_STATE_LUA} end
  local ${HEADER.names}, firstEntry = decode(${HEADER.struct}, value)
  local isSound = format == ${FORMAT} and #value == ${HEADER.bytes} + ${ENTRY.bytes} * count
    and level >= 0 and blockedMs >= 0 and perMs > 0 and offsetMs >= 0
    and level + blockedMs + perMs * perMs + offsetMs * offsetMs + writtenAt * writtenAt < ${LARGEST_SOUND_NUMBER}
  if not isSound then return ${NO_STATE_LUA} end

  if writtenAt > now then
    offsetMs = offsetMs + (writtenAt - now)
  else
    blockedMs = blockedMs - (now - writtenAt)
  end
  -- A correction may come with the declared numbers while the caller is on a plan, so it keeps the stored length.
  if declaredMs < perMs and (type == 'take' or type == 'peek') then perMs = declaredMs end

  local oldest = firstEntry
  while oldest < #value do
    local lastAt = decode('<d', value, oldest + ${ENTRY.offsetOf('lastAt')})
    if lastAt + perMs > now + offsetMs then break end
    oldest = oldest + ${ENTRY.bytes}
  end
  if oldest > #value then
    return writtenAt, 0, blockedMs, { value = '', oldest = 1, perMs = declaredMs, offsetMs = offsetMs }
  end

  -- The stored level holds only as long as no entry has left the window.
  if oldest > firstEntry then
    level = 0
    for tokensAt = oldest + ${ENTRY.offsetOf('tokens')}, #value, ${ENTRY.bytes} do
      level = level + decode('<d', value, tokensAt)
    end
    local isSoundLevel = level >= 0 and level < ${LARGEST_SOUND_NUMBER}
    if not isSoundLevel then return ${NO_STATE_LUA} end
  end
  return writtenAt, level, blockedMs, { value = value, oldest = oldest, perMs = perMs, offsetMs = offsetMs }
end`;

/**
 * A part of `write`, for the usual take, which joins the newest entry or follows it. It copies the other entries only
 * once, because each copy is slow. It returns from `write`, unless the take turns out to need the general path.
 */
const FAST_TAKE_LUA = `
  local firstAt = time
  local lastAt = time
  local tokens = 0
  local keptUntil = #value
  if oldest < #value then
    ${ENTRY.names} = decode(${ENTRY.struct}, value, #value - ${ENTRY.bytes - 1})
    local sliceMs = perMs / ${SLICES}
    local joinsNewest = lastAt == time or (isExact == 0 and floor(lastAt / sliceMs) == floor(time / sliceMs))
    if joinsNewest then
      keptUntil = #value - ${ENTRY.bytes}
    else
      firstAt = time
      tokens = 0
    end
  end

  local count = (keptUntil - oldest + 1) / ${ENTRY.bytes} + 1
  if lastAt <= time and count <= ${MAX_ENTRIES} then
    tokens = floor((tokens + change) * unitsPerToken + 0.5) / unitsPerToken
    local header = encode(${HEADER.struct}, ${FORMAT}, level, now, blockedMs, perMs, offsetMs, count)
    local newest = encode(${ENTRY.struct}, firstAt, time, tokens)
    return header .. value:sub(oldest, keptUntil) .. newest, perMs
  end`;

/**
 * A part of `write`: the twins of `roundTokens`, `isSameSlice`, `withCharge`, `withoutTokens` and `mergedBySlices` in entries.ts.
 * A `list` is the bytes of some entries.
 */
const LIST_FUNCTIONS_LUA = `
  local function roundTokens(tokens)
    return floor(tokens * unitsPerToken + 0.5) / unitsPerToken
  end

  local function isSameSlice(oneTime, otherTime)
    local sliceMs = perMs / ${SLICES}
    return floor(oneTime / sliceMs) == floor(otherTime / sliceMs)
  end

  local function withCharge(list, at, addedTokens)
    local ownEntry = encode(${ENTRY.struct}, at, at, addedTokens)
    for start = #list - ${ENTRY.bytes - 1}, 1, -${ENTRY.bytes} do
      local ${ENTRY.names}, nextStart = decode(${ENTRY.struct}, list, start)
      local isWithinEntry = firstAt <= at and at <= lastAt
      if isWithinEntry or (isExact == 0 and isSameSlice(lastAt, at)) then
        local joined = encode(${ENTRY.struct}, math.min(firstAt, at), math.max(lastAt, at), roundTokens(tokens + addedTokens))
        return list:sub(1, start - 1) .. joined .. list:sub(nextStart)
      end
      if lastAt < at then return list:sub(1, nextStart - 1) .. ownEntry .. list:sub(nextStart) end
    end
    return ownEntry .. list
  end

  local function withoutTokens(list, tokensToRemove)
    local parts = {}
    local keptFrom = 1
    for start = 1, #list, ${ENTRY.bytes} do
      local ${ENTRY.names}, nextStart = decode(${ENTRY.struct}, list, start)
      if tokensToRemove > 0 and (type ~= 'settle' or ${MAY_HOLD_LUA}) then
        local removed = math.min(tokens, tokensToRemove)
        local left = roundTokens(tokens - removed)
        parts[#parts + 1] = list:sub(keptFrom, start - 1)
        if left > 0 then parts[#parts + 1] = encode(${ENTRY.struct}, firstAt, lastAt, left) end
        tokensToRemove = tokensToRemove - removed
        keptFrom = nextStart
      end
    end
    return table.concat(parts) .. list:sub(keptFrom)
  end

  local function mergedBySlices(list)
    local parts = {}
    local earlier
    for start = 1, #list, ${ENTRY.bytes} do
      local ${ENTRY.names} = decode(${ENTRY.struct}, list, start)
      if earlier and isSameSlice(earlier.lastAt, lastAt) then
        firstAt = math.min(earlier.firstAt, firstAt)
        tokens = roundTokens(earlier.tokens + tokens)
        parts[#parts] = nil
      end
      earlier = { ${ENTRY.tableFields} }
      parts[#parts + 1] = encode(${ENTRY.struct}, ${ENTRY.names})
    end
    return table.concat(parts)
  end`;

/**
 * Input:  level, blockedMs, the window from `read`, now, type, taken, levelBefore, and NUMBERS
 * Output: value, lifetimeMs
 */
const WRITE_LUA = `function(level, blockedMs, window, now, type, taken, levelBefore, ${NUMBERS.names})
  local floor = math.floor
  local value = window.value
  local oldest = window.oldest
  local perMs = window.perMs
  local offsetMs = window.offsetMs
  -- This is the present time on the clock of the entries.
  local time = now + offsetMs
  local change = floor((level - levelBefore) * unitsPerToken + 0.5) / unitsPerToken

  if taken and change > 0 and perMs == declaredMs then
    ${FAST_TAKE_LUA}
  end

  if taken then perMs = declaredMs end
  ${LIST_FUNCTIONS_LUA}

  local list = value:sub(oldest)
  if type == 'reset' then
    list = ''
  elseif change > 0 then
    local at = type == 'settle' and math.min(chargedAt, time) or time
    list = withCharge(list, at, change)
  elseif change < 0 then
    list = withoutTokens(list, -change)
  end
  if #list > ${MAX_ENTRIES * ENTRY.bytes} then list = mergedBySlices(list) end

  local lifetimeMs = 0
  if level > 0 and #list > 0 then
    local ${ENTRY.names} = decode(${ENTRY.struct}, list, #list - ${ENTRY.bytes - 1})
    lifetimeMs = lastAt + perMs - time
  end
  local count = #list / ${ENTRY.bytes}
  local header = encode(${HEADER.struct}, ${FORMAT}, level, now, blockedMs, perMs, offsetMs, count)
  return header .. list, lifetimeMs
end`;

/**
 * Input:  settle, used, the window from `read`, now, no log, and NUMBERS
 * Output: the units to add
 */
const CORRECT_LUA = `function(settle, used, window, now, log, ${NUMBERS.names})
  if settle.units >= 0 then
    local isStillInWindow = chargedAt + window.perMs > now + window.offsetMs
    return isStillInWindow and settle.units or 0
  end

  local refundable = 0
  for start = window.oldest, #window.value, ${ENTRY.bytes} do
    local ${ENTRY.names} = decode(${ENTRY.struct}, window.value, start)
    if ${MAY_HOLD_LUA} then refundable = refundable + tokens end
  end
  local refundableUnits = math.floor(refundable * unitsPerToken + 0.5)
  return math.max(settle.units, -refundableUnits)
end`;

export const WINDOW_FORMAT: Format<WindowState> = {
  keySpace: 'window ',
  numbers: NUMBERS,

  lua: { read: READ_LUA, write: WRITE_LUA, correct: CORRECT_LUA },

  decode(bytes) {
    const level = bytes.double();
    const at = bytes.double();
    const blockedMs = bytes.double();
    const perMs = bytes.double();
    const offsetMs = bytes.double();
    const entries: Entry[] = [];
    for (let left = bytes.uint16(); left > 0; left--) {
      entries.push({ firstAt: bytes.double(), lastAt: bytes.double(), tokens: bytes.double() });
    }
    return { level, at, blockedMs, perMs, offsetMs, entries };
  },

  encode({ level, at, blockedMs, perMs, offsetMs, entries }) {
    const count = entries.length;
    const writer = new ByteWriter(HEADER.bytes + ENTRY.bytes * count);
    HEADER.write(writer, { format: FORMAT, level, writtenAt: at, blockedMs, perMs, offsetMs, count });
    for (const entry of entries) ENTRY.write(writer, entry);
    return writer.toBuffer();
  },
};
