import { ByteWriter } from '../../core/bytes.js';
import type { Format } from '../../core/format.js';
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
const FORMAT = 0xa1;
const HEADER_BYTES = 43;
const ENTRY_BYTES = 24;

/** The twin of `mayHold` in rule.ts. */
const MAY_HOLD = '(lastAt >= chargedAt and (isDegraded == 1 or firstAt <= chargedAt))';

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

export const WINDOW_FORMAT: Format<WindowState> = {
  keySpace: 'window ',
  numbers: NUMBERS,

  lua: {
    // Entries stay bytes, and a take usually looks only at the oldest and the newest.
    read: `function(value, now, type, declaredMs)
      local format, level, writtenAt, blockedMs, perMs, offsetMs, count
      if value and #value >= ${HEADER_BYTES} then
        format, level, writtenAt, blockedMs, perMs, offsetMs, count = decode('<BdddddH', value)
      end
      local isValid = format == ${FORMAT} and #value == ${HEADER_BYTES} + ${ENTRY_BYTES} * count
        and level >= 0 and blockedMs >= 0 and perMs > 0 and offsetMs >= 0
        and level + blockedMs + perMs * perMs + offsetMs * offsetMs + writtenAt * writtenAt < 1e30
      if not isValid then return nil, 0, 0, { type, '', 1, 0, declaredMs, 0 } end

      if writtenAt > now then offsetMs = offsetMs + (writtenAt - now) else blockedMs = blockedMs - (now - writtenAt) end
      if declaredMs < perMs and (type == 'take' or type == 'peek') then perMs = declaredMs end
      local start = ${HEADER_BYTES + 1}
      while start < #value and not (decode('<d', value, start + 8) + perMs > now + offsetMs) do
        start = start + ${ENTRY_BYTES}
      end
      if start > #value then return writtenAt, 0, blockedMs, { type, '', 1, 0, declaredMs, offsetMs } end
      if start > ${HEADER_BYTES + 1} then
        level = 0
        for at = start + 16, #value, ${ENTRY_BYTES} do level = level + decode('<d', value, at) end
        if not (level >= 0 and level < 1e30) then return nil, 0, 0, { type, '', 1, 0, declaredMs, 0 } end
      end
      return writtenAt, level, blockedMs, { type, value, start, level, perMs, offsetMs }
    end`,

    write: `function(level, blockedMs, window, now, taken, declaredMs, unitsPerToken, isExact, chargedAt, isDegraded)
      local type, value, oldest, levelBefore, perMs, offsetMs = unpack(window)
      local floor = math.floor
      local time = now + offsetMs
      local change = floor((level - levelBefore) * unitsPerToken + 0.5) / unitsPerToken

      -- A fast path: a take joins the newest entry or follows it, and each copy of the others is slow.
      if taken and change > 0 and perMs == declaredMs then
        local firstAt, lastAt, tokens = time, time, 0
        local keptUntil = #value
        if oldest < #value then
          firstAt, lastAt, tokens = decode('<ddd', value, #value - ${ENTRY_BYTES - 1})
          local sliceMs = perMs / ${SLICES}
          local joins = lastAt == time or (isExact == 0 and floor(lastAt / sliceMs) == floor(time / sliceMs))
          if joins then keptUntil = #value - ${ENTRY_BYTES} else firstAt, tokens = time, 0 end
        end
        local count = (keptUntil - oldest + 1) / ${ENTRY_BYTES} + 1
        if lastAt <= time and count <= ${MAX_ENTRIES} then
          local newest = encode('<ddd', firstAt, time, floor((tokens + change) * unitsPerToken + 0.5) / unitsPerToken)
          return encode('<BdddddH', ${FORMAT}, level, now, blockedMs, perMs, offsetMs, count)
            .. value:sub(oldest, keptUntil) .. newest, perMs
        end
      end

      if taken then perMs = declaredMs end

      local function toGrid(tokens)
        return floor(tokens * unitsPerToken + 0.5) / unitsPerToken
      end

      local function isSameSlice(one, other)
        return floor(one / (perMs / ${SLICES})) == floor(other / (perMs / ${SLICES}))
      end

      local function withCharge(list, at, tokens)
        for start = #list - ${ENTRY_BYTES - 1}, 1, -${ENTRY_BYTES} do
          local firstAt, lastAt, held, after = decode('<ddd', list, start)
          if (firstAt <= at and at <= lastAt) or (isExact == 0 and isSameSlice(lastAt, at)) then
            local joined = encode('<ddd', math.min(firstAt, at), math.max(lastAt, at), toGrid(held + tokens))
            return list:sub(1, start - 1) .. joined .. list:sub(after)
          end
          if lastAt < at then return list:sub(1, after - 1) .. encode('<ddd', at, at, tokens) .. list:sub(after) end
        end
        return encode('<ddd', at, at, tokens) .. list
      end

      local function withoutTokens(list, tokens)
        local parts = {}
        local keptFrom = 1
        for start = 1, #list, ${ENTRY_BYTES} do
          local firstAt, lastAt, held, after = decode('<ddd', list, start)
          if tokens > 0 and (type ~= 'settle' or ${MAY_HOLD}) then
            local part = math.min(held, tokens)
            local left = toGrid(held - part)
            parts[#parts + 1] = list:sub(keptFrom, start - 1)
            if left > 0 then parts[#parts + 1] = encode('<ddd', firstAt, lastAt, left) end
            tokens = tokens - part
            keptFrom = after
          end
        end
        return table.concat(parts) .. list:sub(keptFrom)
      end

      local function mergedBySlices(list)
        local parts = {}
        local earlier
        for start = 1, #list, ${ENTRY_BYTES} do
          local firstAt, lastAt, tokens = decode('<ddd', list, start)
          if earlier and isSameSlice(earlier.lastAt, lastAt) then
            firstAt = math.min(earlier.firstAt, firstAt)
            tokens = toGrid(earlier.tokens + tokens)
            parts[#parts] = nil
          end
          earlier = { firstAt = firstAt, lastAt = lastAt, tokens = tokens }
          parts[#parts + 1] = encode('<ddd', firstAt, lastAt, tokens)
        end
        return table.concat(parts)
      end

      local list = value:sub(oldest)
      if type == 'reset' then
        list = ''
      elseif change > 0 then
        list = withCharge(list, type == 'settle' and math.min(chargedAt, time) or time, change)
      elseif change < 0 then
        list = withoutTokens(list, -change)
      end
      if #list > ${MAX_ENTRIES * ENTRY_BYTES} then list = mergedBySlices(list) end

      local lifetimeMs = level > 0 and #list > 0 and decode('<d', list, #list - 15) + perMs - time or 0
      return encode('<BdddddH', ${FORMAT}, level, now, blockedMs, perMs, offsetMs, #list / ${ENTRY_BYTES}) .. list, lifetimeMs
    end`,

    correct: `function(settle, _, window, now, _, _, _, _, chargedAt, isDegraded)
      local _, value, oldest, _, perMs, offsetMs = unpack(window)
      if settle.units >= 0 then return chargedAt + perMs > now + offsetMs and settle.units or 0 end
      local refundable = 0
      for start = oldest, #value, ${ENTRY_BYTES} do
        local firstAt, lastAt, tokens = decode('<ddd', value, start)
        if ${MAY_HOLD} then refundable = refundable + tokens end
      end
      return math.max(settle.units, -math.floor(refundable * settle.unitsPerToken + 0.5))
    end`,
  },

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
    const writer = new ByteWriter(HEADER_BYTES + ENTRY_BYTES * entries.length).byte(FORMAT);
    writer.double(level).double(at).double(blockedMs).double(perMs).double(offsetMs).uint16(entries.length);
    for (const { firstAt, lastAt, tokens } of entries) writer.double(firstAt).double(lastAt).double(tokens);
    return writer.toBuffer();
  },
};
