import type { Rule } from '../../../core/rule.js';
import type { LuaAlgorithm } from './algorithm.js';
import { bucket } from './bucket.js';
import { concurrency } from './concurrency.js';
import { apply, PARAMETERS, TYPE } from './operations.js';
import { quota } from './quota.js';
import { Script } from './script.js';

export const ALGORITHMS: Record<Rule['algorithm'], LuaAlgorithm> = { bucket, quota, concurrency };

/** The script knows an algorithm by its place in this list. */
export const ALGORITHM_NAMES = Object.keys(ALGORITHMS) as Rule['algorithm'][];

export const STEP_BYTES = 15;

const TYPE_NUMBERS = Object.values(PARAMETERS).map(Object.keys);
const ALGORITHM_NUMBERS = Object.values(ALGORITHMS).map(({ parameters }) => parameters);

/** Lua that runs the block whose place in `blocks` is the value of `variable`. */
function choose(variable: string, blocks: readonly string[]): string {
  return `${blocks.map((block, i) => `if ${variable} == ${i} then\n${block}\n`).join('else')}end`;
}

/** Lua that reads doubles from the input into the named locals. */
function readInto(names: readonly string[]): string {
  return names.length === 0
    ? ''
    : `${names.join(', ')}, offset = decode('<${'d'.repeat(names.length)}', input, offset)`;
}

/**
 * Applies lists of operations in order. It reads the clock once, and reads and writes each key once.
 * ../batch.ts describes ARGV[1] and the reply.
 */
export const LIMITS_SCRIPT = new Script(`
local call, encode, decode, keys, input = redis.call, struct.pack, struct.unpack, KEYS, ARGV[1]
local NOTHING = '\\0'

-- Step 1: read the clock. Keys expire by Redis's clock, so under a manual clock they get a day to spare.
local now, keyCount, stepCount, firstStep = decode('<dHH', input)
local spareMs = 86400000
if now ~= now then
  local time = call('TIME')
  now, spareMs = time[1] * 1000 + time[2] / 1000, 102
end

-- Step 2: read the keys. "lifetimes" starts as a copy only so that it need not grow.
local found = call('MGET', unpack(keys))
local values, lifetimes = { unpack(found) }, { unpack(found) }
local refused, related = '', nil

-- Step 3: apply the lists. A take that fits is kept back until the end of its list.
local current, type, algorithm, relatedKey, unitsPerToken, isTake, isRequest
local ${[...new Set([...TYPE_NUMBERS, ...ALGORITHM_NUMBERS].flat())].join(', ')}
local keptBack, admitted = nil, true
for step = 0, stepCount - 1 do
  local key, offset, endsList, lease = decode('<HI4Bd', input, firstStep + step * ${STEP_BYTES})
  if offset ~= current then
    current, blockMs, queues = offset, 0, 0
    type, algorithm, relatedKey, unitsPerToken, offset = decode('<BBHd', input, offset)
    isTake, isRequest = type == ${TYPE.take}, type == ${TYPE.take} or type == ${TYPE.peek}
    ${choose('type', TYPE_NUMBERS.map(readInto))}
    ${choose('algorithm', ALGORITHM_NUMBERS.map(readInto))}
  end

  local fits, newValue, lifetimeMs, relatedValue = true
  ${choose('algorithm', Object.values(ALGORITHMS).map(apply))}
  if relatedValue then
    related = related or {}
    related[#related + 1] = relatedValue
  end
  if not fits then
    refused = refused .. encode('<H', step)
    if isTake and enforced == 1 then admitted = false end
  end
  if newValue and (endsList == 0 or not admitted) and fits and isTake then
    keptBack = { key, newValue, lifetimeMs, keptBack }
  elseif newValue then
    values[key], lifetimes[key] = newValue, lifetimeMs
  end
  if endsList == 1 then
    while keptBack and admitted do
      key = keptBack[1]
      values[key], lifetimes[key], keptBack = keptBack[2], keptBack[3], keptBack[4]
    end
    keptBack, admitted = nil, true
  end
end

-- Step 4: write the keys that changed. Expiry is rounded up, so that neighbours often share its text.
local expiryMs, expiryText
for key = 1, #keys do
  local value = values[key]
  local lifetimeMs = value ~= found[key] and lifetimes[key]
  if lifetimeMs == 0 then
    call('DEL', keys[key])
  elseif lifetimeMs then
    local roundedMs = lifetimeMs < 1e13 and lifetimeMs - lifetimeMs % 100 + spareMs or 1e13
    if roundedMs ~= expiryMs then expiryMs, expiryText = roundedMs, string.format('%d', roundedMs) end
    call('PSETEX', keys[key], expiryText, value)
  end
end

return encode('<dH', now, #refused / 2) .. refused
  .. (keyCount == 1 and found[1] or table.concat(found, '', 1, keyCount)) .. (related and table.concat(related) or '')
`);
