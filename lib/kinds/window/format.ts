import { ByteWriter } from '../../core/bytes.js';
import type { Format } from '../../core/format.js';
import type { State } from '../../core/state.js';

export interface WindowState extends State {
  /** The length of the window. It may no longer be the limit's. */
  perMs: number;
  /** How far the clock has stepped back in all. The times in `entries` are that far ahead of it. */
  offsetMs: number;
  /** Oldest first. */
  entries: readonly Entry[];
}

/** The charges of one slice of time. They all count until the last of them leaves the window. */
export interface Entry {
  readonly firstAt: number;
  readonly lastAt: number;
  readonly tokens: number;
}

/** So a charge counts at most 2% too long, and a value has at most 51 entries. */
export const SLICES = 50;
const FORMAT = 0xa1;
const [HEADER_BYTES, ENTRY_BYTES] = [43, 24];

export const WINDOW_FORMAT: Format<WindowState> = {
  keySpace: 'window ',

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

    write: `function(level, blockedMs, window, now, taken, declaredMs, unitsPerToken, chargedAt, isExact)
      local type, value, oldest, levelBefore, perMs, offsetMs = unpack(window)
      local floor, time = math.floor, now + offsetMs
      local change = floor((level - levelBefore) * unitsPerToken + 0.5) / unitsPerToken

      -- A fast path: a take joins the newest entry or follows it, and each copy of the others is slow.
      if taken and change > 0 and perMs == declaredMs then
        local firstAt, lastAt, tokens, keptUntil = time, time, 0, #value
        if oldest < #value then firstAt, lastAt, tokens = decode('<ddd', value, #value - ${ENTRY_BYTES - 1}) end
        if oldest < #value and floor(lastAt / (perMs / ${SLICES})) == floor(time / (perMs / ${SLICES})) then
          keptUntil = #value - ${ENTRY_BYTES}
        else
          firstAt, tokens = time, 0
        end
        if lastAt <= time then
          local count = (keptUntil - oldest + 1) / ${ENTRY_BYTES} + 1
          local newest = encode('<ddd', firstAt, time, floor((tokens + change) * unitsPerToken + 0.5) / unitsPerToken)
          return encode('<BdddddH', ${FORMAT}, level, now, blockedMs, perMs, offsetMs, count)
            .. value:sub(oldest, keptUntil) .. newest, perMs
        end
      end

      local list = value:sub(oldest)
      if taken and perMs ~= declaredMs then
        local old, sliceMs = list, declaredMs / ${SLICES}
        list, perMs = '', declaredMs
        for start = 1, #old, ${ENTRY_BYTES} do
          local firstAt, lastAt, tokens = decode('<ddd', old, start)
          if #list > 0 then
            local earlierAt, earlierLastAt, earlier = decode('<ddd', list, #list - ${ENTRY_BYTES - 1})
            if floor(earlierLastAt / sliceMs) == floor(lastAt / sliceMs) then
              list, firstAt, tokens = list:sub(1, -${ENTRY_BYTES + 1}), earlierAt, earlier + tokens
            end
          end
          list = list .. encode('<ddd', firstAt, lastAt, tokens)
        end
      end

      if type == 'reset' then
        list = ''
      elseif change > 0 then
        local at, sliceMs = type == 'settle' and math.min(chargedAt, time) or time, perMs / ${SLICES}
        local before, after, firstAt, lastAt, tokens = #list, #list, at, at, change
        while before > 0 do
          local first, last, held = decode('<ddd', list, before - ${ENTRY_BYTES - 1})
          if (first <= at and at <= last) or floor(last / sliceMs) == floor(at / sliceMs) then
            before, firstAt, lastAt = before - ${ENTRY_BYTES}, first < at and first or at, last > at and last or at
            tokens = floor((held + change) * unitsPerToken + 0.5) / unitsPerToken
            break
          end
          if last < at then break end
          before, after = before - ${ENTRY_BYTES}, after - ${ENTRY_BYTES}
        end
        list = list:sub(1, before) .. encode('<ddd', firstAt, lastAt, tokens) .. list:sub(after + 1)
      elseif change < 0 then
        local parts = {}
        for start = 1, #list, ${ENTRY_BYTES} do
          local firstAt, lastAt, tokens = decode('<ddd', list, start)
          if type ~= 'settle' or (lastAt >= chargedAt and (isExact == 0 or firstAt <= chargedAt)) then
            local part = math.min(tokens, -change)
            tokens, change = floor((tokens - part) * unitsPerToken + 0.5) / unitsPerToken, change + part
          end
          parts[#parts + 1] = encode('<ddd', firstAt, lastAt, tokens)
        end
        list = table.concat(parts)
      end

      local lifetimeMs = level > 0 and #list > 0 and decode('<d', list, #list - 15) + perMs - time or 0
      return encode('<BdddddH', ${FORMAT}, level, now, blockedMs, perMs, offsetMs, #list / ${ENTRY_BYTES}) .. list, lifetimeMs
    end`,

    correct: `function(settle, _, window, now, _, _, _, chargedAt, isExact)
      local _, value, oldest, _, perMs, offsetMs = unpack(window)
      if settle.units >= 0 then return chargedAt + perMs > now + offsetMs and settle.units or 0 end
      local refundable = 0
      for start = oldest, #value, ${ENTRY_BYTES} do
        local firstAt, lastAt, tokens = decode('<ddd', value, start)
        if lastAt >= chargedAt and (isExact == 0 or firstAt <= chargedAt) then refundable = refundable + tokens end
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
