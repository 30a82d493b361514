import { LEASE_MS, QUEUE_PLACE_MS } from '../../../core/concurrency.js';
import type { Lease } from '../../../core/state.js';
import type { LuaAlgorithm } from './algorithm.js';
import { TYPE } from './operations.js';

const FORMAT = 0xd1;
const HEADER_BYTES = 21;
const LEASE_BYTES = 25;

/** Sets `leases` to `value` with every expiry moved back by as much as the clock has stepped back. */
const FOLLOW_CLOCK_BACK = `
local parts = { value:sub(1, ${HEADER_BYTES}) }
for start = ${HEADER_BYTES + 1}, #value, ${LEASE_BYTES} do
  local id, slots, expiresAt, waiting = decode('<dddB', value, start)
  parts[#parts + 1] = encode('<dddB', id, slots, expiresAt - (writtenAt - now), waiting)
end
leases = table.concat(parts)`;

const newLease = (lifetimeMs: number, waiting: 0 | 1): string =>
  `encode('<dddB', lease, units / unitsPerToken, now + ${lifetimeMs}, ${waiting})`;

/**
 * The twin of core/concurrency.ts. Leases stay bytes: `own` is the operation's, and `others` are the rest of those that
 * have not expired. `ownPlace` is how many bytes of `others` come before `own`.
 */
export const concurrency: LuaAlgorithm = {
  parameters: [],
  argumentsOf: () => [],

  read: `
local level, others, own, ownSlots, lastExpiry, ownPlace = 0, '', '', 0, now
local format, writtenAt, blockedMs, count
if value and #value >= ${HEADER_BYTES} then format, writtenAt, blockedMs, count = decode('<BddI4', value) end
local isValid = format == ${FORMAT} and #value == ${HEADER_BYTES} + ${LEASE_BYTES} * count
  and blockedMs >= 0 and blockedMs + writtenAt * writtenAt < 1e30
if isValid then
  local leases, yields, from = value, isTake, ${HEADER_BYTES + 1}
  if writtenAt > now then
    ${FOLLOW_CLOCK_BACK}
  else
    blockedMs = blockedMs - (now - writtenAt)
  end
  for start = from, #leases, ${LEASE_BYTES} do
    local id, slots, expiresAt, waiting = decode('<dddB', leases, start)
    if not (slots >= 0 and slots < 1e30 and expiresAt <= now + ${LEASE_MS + 1}) then isValid = false end
    local isLive = expiresAt > now
    if id == lease or not isLive then
      if from < start then others = others .. leases:sub(from, start - 1) end
      from = start + ${LEASE_BYTES}
    elseif expiresAt > lastExpiry then
      lastExpiry = expiresAt
    end
    if isLive and id == lease then
      own, ownPlace, ownSlots = leases:sub(start, from - 1), #others, waiting == 0 and slots or 0
    end
    if isLive and id == lease and isTake then
      yields = false
    elseif isLive and (waiting == 0 or yields) then
      level = level + slots
    end
  end
  if from <= #leases then others = others .. leases:sub(from) end
end
if not isValid then writtenAt, level, blockedMs, others, own, ownSlots, lastExpiry = nil, 0, 0, '', '', 0, now end`,

  write: `
local list, place = others, ownPlace or #others
lifetimeMs = lastExpiry - now
if type == ${TYPE.reset} then
  list, lifetimeMs = '', 0
elseif type == ${TYPE.renew} or taken then
  list = others .. ${newLease(LEASE_MS, 0)}
  if lifetimeMs < ${LEASE_MS} then lifetimeMs = ${LEASE_MS} end
elseif queues == 1 then
  list = others:sub(1, place) .. ${newLease(QUEUE_PLACE_MS, 1)} .. others:sub(place + 1)
  lifetimeMs = math.max(lifetimeMs, ${QUEUE_PLACE_MS})
elseif type ~= ${TYPE.settle} then
  list = others:sub(1, place) .. own .. others:sub(place + 1)
end
newValue = encode('<BddI4', ${FORMAT}, now, blockedMs, #list / ${LEASE_BYTES}) .. list`,

  correction: `
added = -math.floor(ownSlots * unitsPerToken + 0.5)`,

  decode(_, bytes) {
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
    return { level: 0, at, blockedMs, rate: 0, resetAt: 0, leases };
  },
};
