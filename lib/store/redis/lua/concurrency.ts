import { LEASE_MS, QUEUE_PLACE_MS } from '../../../core/concurrency.js';
import type { Lease } from '../../../core/state.js';
import type { LuaAlgorithm } from './algorithm.js';

const FORMAT = 0xd1;
const HEADER_BYTES = 21;
const LEASE_BYTES = 25;

/**
 * The twin of core/concurrency.ts. Its detail is the leases that have not expired, as bytes, split around
 * the operation's own.
 */
export const concurrency: LuaAlgorithm = {
  parameters: [],
  argumentsOf: () => [],

  source: `
local function noLeases()
  return { before = '', own = '', after = '', ownSlots = 0, lastExpiry = now }
end

local function withEarlierExpiries(value, backMs)
  local parts = { value:sub(1, ${HEADER_BYTES}) }
  for start = ${HEADER_BYTES + 1}, #value, ${LEASE_BYTES} do
    local id, slots, expiresAt, waiting = decode('<dddB', value, start)
    parts[#parts + 1] = encode('<dddB', id, slots, expiresAt - backMs, waiting)
  end
  return table.concat(parts)
end

local function read(op, value)
  local leases = noLeases()
  local format, at, blockedMs, count
  if value and #value >= ${HEADER_BYTES} then format, at, blockedMs, count = decode('<BddI4', value) end
  if not (format == ${FORMAT} and #value == ${HEADER_BYTES} + ${LEASE_BYTES} * count and blockedMs >= 0 and blockedMs + at * at < 1e30) then
    return nil, 0, 0, leases
  end
  if at > now then value = withEarlierExpiries(value, at - now) end
  local level, yields, part, from = 0, op.type == TAKE, 'before', ${HEADER_BYTES + 1}
  for start = from, #value, ${LEASE_BYTES} do
    local id, slots, expiresAt, waiting = decode('<dddB', value, start)
    if not (slots >= 0 and slots < 1e30 and expiresAt <= now + ${LEASE_MS + 1}) then return nil, 0, 0, noLeases() end
    local isLive = expiresAt > now
    if id == op.lease or not isLive then
      leases[part], from = leases[part] .. value:sub(from, start - 1), start + ${LEASE_BYTES}
    elseif expiresAt > leases.lastExpiry then
      leases.lastExpiry = expiresAt
    end
    if isLive and id == op.lease then
      part, leases.own, leases.ownSlots = 'after', value:sub(start, from - 1), waiting == 0 and slots or 0
    end
    if isLive and id == op.lease and op.type == TAKE then
      yields = false
    elseif isLive and (waiting == 0 or yields) then
      level = level + slots
    end
  end
  leases[part] = leases[part] .. value:sub(from)
  return at, level, at < now and blockedMs - (now - at) or blockedMs, leases
end

local function lease(op, lifetimeMs, waiting)
  return encode('<dddB', op.lease, op.units / op.unitsPerToken, now + lifetimeMs, waiting)
end

local function write(op, level, blockedMs, leases, taken)
  local list, lifetimeMs = leases.before .. leases.after, leases.lastExpiry - now
  if op.type == RESET then
    list, lifetimeMs = '', 0
  elseif op.type == RENEW or taken then
    list, lifetimeMs = list .. lease(op, ${LEASE_MS}, 0), math.max(lifetimeMs, ${LEASE_MS})
  elseif op.queues == 1 then
    list, lifetimeMs = leases.before .. lease(op, ${QUEUE_PLACE_MS}, 1) .. leases.after, math.max(lifetimeMs, ${QUEUE_PLACE_MS})
  elseif op.type ~= SETTLE then
    list = leases.before .. leases.own .. leases.after
  end
  return encode('<BddI4', ${FORMAT}, now, blockedMs, #list / ${LEASE_BYTES}) .. list, lifetimeMs
end

local function correction(op, used, leases)
  return -math.floor(leases.ownSlots * op.unitsPerToken + 0.5)
end`,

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
