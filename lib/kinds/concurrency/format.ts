import { LEASE_MS } from '../../core/action.js';
import type { Format } from '../../core/format.js';
import type { State } from '../../core/state.js';

export interface ConcurrencyState extends State {
  leases: readonly Lease[];
}

/** One caller's hold on the slots, or its place in the queue for them. */
export interface Lease {
  readonly id: number;
  readonly slots: number;
  readonly expiresAt: number;
  readonly waiting: boolean;
}

/** A place in the queue is kept this long after its owner last asked. */
export const QUEUE_PLACE_MS = 1000;
const FORMAT = 0xd1;
const [HEADER_BYTES, LEASE_BYTES] = [21, 25];

export const CONCURRENCY_FORMAT: Format<ConcurrencyState> = {
  keySpace: 'concurrency ',

  lua: {
    // Leases stay bytes. We keep the operation's own apart from the others that have not expired, and note its place.
    read: `function(value, now, type, lease)
      if not value or #value < ${HEADER_BYTES} then return nil, 0, 0, { type, lease, '', '', 0, 0, 0 } end
      local format, writtenAt, blockedMs, count = decode('<BddI4', value)
      local isValid = format == ${FORMAT} and #value == ${HEADER_BYTES} + ${LEASE_BYTES} * count
        and blockedMs >= 0 and blockedMs + writtenAt * writtenAt < 1e30
      if not isValid then return nil, 0, 0, { type, lease, '', '', 0, 0, 0 } end

      if writtenAt > now then
        local parts = { value:sub(1, ${HEADER_BYTES}) }
        for start = ${HEADER_BYTES + 1}, #value, ${LEASE_BYTES} do
          local id, slots, expiresAt, waiting = decode('<dddB', value, start)
          parts[#parts + 1] = encode('<dddB', id, slots, expiresAt - (writtenAt - now), waiting)
        end
        value = table.concat(parts)
      else
        blockedMs = blockedMs - (now - writtenAt)
      end

      local level, others, own, place, ownSlots, lastExpiry = 0, '', '', nil, 0, now
      local yields, from = type == 'take', ${HEADER_BYTES + 1}
      for start = from, #value, ${LEASE_BYTES} do
        local id, slots, expiresAt, waiting = decode('<dddB', value, start)
        local isSound = slots >= 0 and slots < 1e30 and expiresAt <= now + ${LEASE_MS + 1}
        if not isSound then return nil, 0, 0, { type, lease, '', '', 0, 0, 0 } end
        local isLive = expiresAt > now
        if id == lease or not isLive then
          if from < start then others = others .. value:sub(from, start - 1) end
          from = start + ${LEASE_BYTES}
        elseif expiresAt > lastExpiry then
          lastExpiry = expiresAt
        end
        if isLive and id == lease then
          own, place, ownSlots = value:sub(start, from - 1), #others, waiting == 0 and slots or 0
        end
        if isLive and id == lease and type == 'take' then
          yields = false
        elseif isLive and (waiting == 0 or yields) then
          level = level + slots
        end
      end
      if from <= #value then others = others .. value:sub(from) end
      return writtenAt, level, blockedMs, { type, lease, others, own, place or #others, ownSlots, lastExpiry - now }
    end`,

    write: `function(_, blockedMs, leases, now, taken, slots, queues)
      local type, lease, list, own, place, _, lifetimeMs = unpack(leases)
      if type == 'reset' then
        list, lifetimeMs = '', 0
      elseif type == 'renew' or taken then
        list = list .. encode('<dddB', lease, slots, now + ${LEASE_MS}, 0)
        if lifetimeMs < ${LEASE_MS} then lifetimeMs = ${LEASE_MS} end
      elseif queues == 1 then
        local waiting = encode('<dddB', lease, slots, now + ${QUEUE_PLACE_MS}, 1)
        list, lifetimeMs = list:sub(1, place) .. waiting .. list:sub(place + 1), math.max(lifetimeMs, ${QUEUE_PLACE_MS})
      elseif type ~= 'settle' then
        list = list:sub(1, place) .. own .. list:sub(place + 1)
      end
      return encode('<BddI4', ${FORMAT}, now, blockedMs, #list / ${LEASE_BYTES}) .. list, lifetimeMs
    end`,

    correct: `function(settle, _, leases)
      local ownSlots = leases[6]
      return -math.floor(ownSlots * settle.unitsPerToken + 0.5)
    end`,
  },

  decode(bytes) {
    const at = bytes.double();
    const blockedMs = bytes.double();
    const leases: Lease[] = [];
    for (let left = bytes.uint32(); left > 0; left--) {
      leases.push({
        id: bytes.double(),
        slots: bytes.double(),
        expiresAt: bytes.double(),
        waiting: bytes.byte() !== 0,
      });
    }
    return { level: 0, at, blockedMs, leases };
  },
};
