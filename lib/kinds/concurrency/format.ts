// How Redis stores slots, and the Lua twins of the methods in rule.ts. core/format.ts describes their arguments.
import { LEASE_MS } from '../../core/action.js';
import { type Format, LARGEST_SOUND_NUMBER } from '../../core/format.js';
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
/** The first byte of a stored value. The value is a header, followed by `count` leases. */
const FORMAT = 0xd1;
const HEADER = new Layout({ format: 'byte', writtenAt: 'double', blockedMs: 'double', count: 'uint32' });
const LEASE = new Layout({ id: 'double', leaseSlots: 'double', expiresAt: 'double', waiting: 'flag' });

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

/** What `read` gives for a value that is missing or damaged. */
const NO_STATE_LUA = `nil, 0, 0, { others = '', ownSlots = 0, ownExpiry = now, lastExpiry = now }`;

/**
 * Input:  value, now, type, and NUMBERS
 * Output: writtenAt, level, blockedMs, and as `own` a table of the leases:
 *   others      the bytes of the other processes' leases that have not expired
 *   ownSlots    the slots in this process's lease
 *   ownExpiry   when that lease expires
 *   lastExpiry  when the last of the others expires
 */
const READ_LUA = `function(value, now, type, ${NUMBERS.names})
  if not value or #value < ${HEADER.bytes} then return ${NO_STATE_LUA} end
  local ${HEADER.names}, firstLeaseAt = decode(${HEADER.struct}, value)
  local isSound = format == ${FORMAT} and #value == ${HEADER.bytes} + ${LEASE.bytes} * count
    and blockedMs >= 0 and blockedMs + writtenAt * writtenAt < ${LARGEST_SOUND_NUMBER}
  if not isSound then return ${NO_STATE_LUA} end

  if writtenAt > now then
    -- A clock that steps back must not keep a dead process's slots for longer.
    local parts = { value:sub(1, ${HEADER.bytes}) }
    for leaseAt = firstLeaseAt, #value, ${LEASE.bytes} do
      local ${LEASE.names} = decode(${LEASE.struct}, value, leaseAt)
      expiresAt = expiresAt - (writtenAt - now)
      parts[#parts + 1] = encode(${LEASE.struct}, ${LEASE.names})
    end
    value = table.concat(parts)
  else
    blockedMs = blockedMs - (now - writtenAt)
  end

  local level = 0
  local others = ''
  local ownSlots = 0
  local ownExpiry = now
  local lastExpiry = now
  -- Each copy is slow, so the other leases are copied in runs. This is where the next run starts.
  local runAt = firstLeaseAt
  for leaseAt = firstLeaseAt, #value, ${LEASE.bytes} do
    local ${LEASE.names} = decode(${LEASE.struct}, value, leaseAt)
    local isSoundLease = leaseSlots >= 0 and leaseSlots < ${LARGEST_SOUND_NUMBER} and expiresAt <= now + ${LEASE_MS + 1}
    if not isSoundLease then return ${NO_STATE_LUA} end

    local isLive = expiresAt > now
    if id == lease or not isLive then
      if runAt < leaseAt then others = others .. value:sub(runAt, leaseAt - 1) end
      runAt = leaseAt + ${LEASE.bytes}
    elseif expiresAt > lastExpiry then
      lastExpiry = expiresAt
    end

    if isLive and waiting == 0 then
      level = level + leaseSlots
      if id == lease then
        ownSlots = leaseSlots
        ownExpiry = expiresAt
      end
    end
  end
  if runAt <= #value then others = others .. value:sub(runAt) end

  local leases = { others = others, ownSlots = ownSlots, ownExpiry = ownExpiry, lastExpiry = lastExpiry }
  return writtenAt, level, blockedMs, leases
end`;

/**
 * Input:  level, blockedMs, the leases from `read`, now, type, taken, levelBefore, and NUMBERS
 * Output: value, lifetimeMs
 */
const WRITE_LUA = `function(level, blockedMs, leases, now, type, taken, levelBefore, ${NUMBERS.names})
  local list = leases.others
  local ownSlots = leases.ownSlots
  local ownExpiry = leases.ownExpiry
  local lastExpiry = leases.lastExpiry

  if type == 'reset' then
    list = ''
    lastExpiry = now
  elseif type == 'renew' then
    ownSlots = math.max(slots, math.min(ownSlots, mostSlots))
  elseif taken or type == 'settle' then
    ownSlots = ownSlots + slots
  end
  if taken or type == 'renew' then ownExpiry = now + ${LEASE_MS} end

  ownSlots = math.floor(ownSlots * ${PARTS_OF_SLOT} + 0.5) / ${PARTS_OF_SLOT}
  if ownSlots > 0 then
    local waiting = 0
    list = list .. encode(${LEASE.struct}, lease, ownSlots, ownExpiry, waiting)
    if ownExpiry > lastExpiry then lastExpiry = ownExpiry end
  end

  local count = #list / ${LEASE.bytes}
  return encode(${HEADER.struct}, ${FORMAT}, now, blockedMs, count) .. list, lastExpiry - now
end`;

/**
 * Input:  settle, used, the leases from `read`
 * Output: the units to add. A process cannot release more than its lease holds.
 */
const CORRECT_LUA = `function(settle, used, leases)
  local ownUnits = math.floor(leases.ownSlots * settle.unitsPerToken + 0.5)
  return math.max(settle.units, -ownUnits)
end`;

export const CONCURRENCY_FORMAT: Format<ConcurrencyState> = {
  keySpace: 'concurrency ',
  numbers: NUMBERS,

  lua: { read: READ_LUA, write: WRITE_LUA, correct: CORRECT_LUA },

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

  // A restore carries no leases, because they come back when their holders renew them.
  encode: ({ at, blockedMs }) => HEADER.encode({ format: FORMAT, writtenAt: at, blockedMs, count: 0 }),
};
