import { LEASE_MS } from '../../core/action.js';
import { ByteWriter } from '../../core/bytes.js';
import type { Format } from '../../core/format.js';
import { Layout, type ValuesOf } from '../../core/layout.js';
import type { State } from '../../core/state.js';

export interface ConcurrencyState extends State {
  leases: readonly Lease[];
}

/** All the slots that one process holds. */
export interface Lease {
  readonly id: number;
  readonly slots: number;
  readonly expiresAt: number;
  /** Release 0.3.0 writes these as its places in a queue. They hold nothing. */
  readonly waiting: boolean;
}

/** A count is rounded to this fraction, so that adding and removing slots leaves nothing over. */
export const PARTS_OF_SLOT = 1e9;
const FORMAT = 0xd1;
const HEADER_BYTES = 21;
const LEASE_BYTES = 25;

/** What the rule's `scriptNumbers` gives to the Lua below. */
const NUMBERS = new Layout({
  /** The id of this process's lease, or 0 if the operation is not about one lease. */
  lease: 'double',
  /** The slots that a take or a settle adds to the lease. For a renewal: the fewest slots that the lease holds. */
  slots: 'double',
  /** For a renewal: the most slots that the lease holds. */
  mostSlots: 'double',
});
export type ConcurrencyNumbers = ValuesOf<typeof NUMBERS>;

export const CONCURRENCY_FORMAT: Format<ConcurrencyState> = {
  keySpace: 'concurrency ',
  numbers: NUMBERS,

  lua: {
    // Leases stay bytes. We take out our own lease, and those that have expired.
    read: `function(value, now, type, lease)
      local format, writtenAt, blockedMs, count
      if value and #value >= ${HEADER_BYTES} then format, writtenAt, blockedMs, count = decode('<BddI4', value) end
      local isValid = format == ${FORMAT} and #value == ${HEADER_BYTES} + ${LEASE_BYTES} * count
        and blockedMs >= 0 and blockedMs + writtenAt * writtenAt < 1e30
      if not isValid then return nil, 0, 0, { type, '', 0, now, now } end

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

      local level, others, ownSlots, ownExpiry, lastExpiry = 0, '', 0, now, now
      local from = ${HEADER_BYTES + 1}
      for start = from, #value, ${LEASE_BYTES} do
        local id, slots, expiresAt, waiting = decode('<dddB', value, start)
        local isSound = slots >= 0 and slots < 1e30 and expiresAt <= now + ${LEASE_MS + 1}
        if not isSound then return nil, 0, 0, { type, '', 0, now, now } end
        local isLive = expiresAt > now
        if id == lease or not isLive then
          if from < start then others = others .. value:sub(from, start - 1) end
          from = start + ${LEASE_BYTES}
        elseif expiresAt > lastExpiry then
          lastExpiry = expiresAt
        end
        if isLive and id == lease and waiting == 0 then ownSlots, ownExpiry = slots, expiresAt end
        if isLive and waiting == 0 then level = level + slots end
      end
      if from <= #value then others = others .. value:sub(from) end
      return writtenAt, level, blockedMs, { type, others, ownSlots, ownExpiry, lastExpiry }
    end`,

    write: `function(_, blockedMs, leases, now, taken, lease, slots, mostSlots)
      local type, list, ownSlots, ownExpiry, lastExpiry = unpack(leases)
      if type == 'reset' then
        list, lastExpiry = '', now
      elseif type == 'renew' then
        ownSlots, ownExpiry = math.max(slots, math.min(ownSlots, mostSlots)), now + ${LEASE_MS}
      elseif taken then
        ownSlots, ownExpiry = ownSlots + slots, now + ${LEASE_MS}
      elseif type == 'settle' then
        ownSlots = ownSlots + slots
      end
      ownSlots = math.floor(ownSlots * ${PARTS_OF_SLOT} + 0.5) / ${PARTS_OF_SLOT}
      if ownSlots > 0 then
        list = list .. encode('<dddB', lease, ownSlots, ownExpiry, 0)
        if ownExpiry > lastExpiry then lastExpiry = ownExpiry end
      end
      return encode('<BddI4', ${FORMAT}, now, blockedMs, #list / ${LEASE_BYTES}) .. list, lastExpiry - now
    end`,

    correct: `function(settle, _, leases)
      local ownSlots = leases[3]
      return math.max(settle.units, -math.floor(ownSlots * settle.unitsPerToken + 0.5))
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

  // Leases come back when their holders renew them.
  encode: ({ at, blockedMs }) =>
    new ByteWriter(HEADER_BYTES).byte(FORMAT).double(at).double(blockedMs).uint32(0).toBuffer(),
};
