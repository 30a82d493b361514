import type { Operation } from '../../../core/operation.js';
import type { Rule } from '../../../core/rule.js';
import type { LuaAlgorithm } from './algorithm.js';
import { bucket } from './bucket.js';
import { concurrency } from './concurrency.js';
import { OPERATIONS, PARAMETERS } from './operations.js';
import { quota } from './quota.js';
import { Script } from './script.js';

export const ALGORITHMS: Record<Rule['algorithm'], LuaAlgorithm> = { bucket, quota, concurrency };

/** The script knows types and algorithms by their places in these lists, counted from 1. */
export const TYPES = Object.keys(PARAMETERS) as Operation['type'][];
export const ALGORITHM_NAMES = Object.keys(ALGORITHMS) as Rule['algorithm'][];

/** Lua that reads doubles from the input into the named fields of `op`. */
function readInto(names: readonly string[]): string {
  if (names.length === 0) return '';
  return `${names.map((name) => `op.${name}, `).join('')}position = decode('<${'d'.repeat(names.length)}', input, position)`;
}

/**
 * Applies lists of operations in order. It reads the clock once, and reads and writes each key once.
 * ../batch.ts describes ARGV[1] and the reply.
 */
export const LIMITS_SCRIPT = new Script(`
local encode, decode, input = struct.pack, struct.unpack, ARGV[1]
local ${TYPES.join(', ').toUpperCase()} = ${TYPES.map((_, i) => i + 1).join(', ')}
local NOTHING = '\\0'

-- Step 1: read the clock. Keys expire by Redis's clock, so under a manual clock they get a day to spare.
local now, keyCount, operationCount, stepCount, position = decode('<dHHH', input)
local spareMs = 86400000
if now ~= now then
  local time = redis.call('TIME')
  now, spareMs = time[1] * 1000 + time[2] / 1000, 102
end

-- Step 2: read the keys. The reply has what was found, and the related value that each step read.
local call, keys = redis.call, KEYS
local found, related = call('MGET', unpack(keys)), {}
-- A table that starts with room for one entry need not grow in a small batch.
local changed, lifetimes = { nil }, { nil }

-- Step 3: read the distinct operations. An algorithm is set up only if one of them uses it.
local function setUp(algorithm)
  local shortcut
  ${ALGORITHM_NAMES.map(
    (name, i) => `if algorithm == ${i + 1} then ${ALGORITHMS[name].source}
    return { read, write, correction, shortcut }
  end`,
  ).join('\n')}
end
local operations, algorithms = { nil }, { nil }
for i = 1, operationCount do
  local type, algorithm, relatedKey, unitsPerToken
  type, algorithm, relatedKey, unitsPerToken, position = decode('<BBHd', input, position)
  local functions = algorithms[algorithm] or setUp(algorithm)
  local op = {
    type = type, isTake = type == TAKE, isRequest = type == TAKE or type == PEEK, relatedKey = relatedKey, unitsPerToken = unitsPerToken,
    read = functions[1], write = functions[2], correction = functions[3], units = 0, lease = 0
  }
  if algorithm == ${ALGORITHM_NAMES.indexOf('concurrency') + 1} then op.hasLease = true end
  ${TYPES.map((type) => `if type == ${type.toUpperCase()} then ${readInto(Object.keys(PARAMETERS[type]))} end`).join('\n')}
  ${ALGORITHM_NAMES.map((name, i) => `if algorithm == ${i + 1} then ${readInto(ALGORITHMS[name].parameters)} end`).join('\n')}
  op.shortcut = op.isTake and op.units > 0 and functions[4]
  operations[i], algorithms[algorithm] = op, functions
end

${OPERATIONS}

-- Step 4: apply the lists. A take that fits is kept back until the end of its list.
local refused, keptBack, admitted = {}, nil, true
local byte, nextLease = string.byte, position + 5 * stepCount
for start = position, nextLease - 1, 5 do
  local keyLow, keyHigh, operationLow, operationHigh, endsList = byte(input, start, start + 4)
  local key, op = keyLow + 256 * keyHigh, operations[operationLow + 256 * operationHigh]
  local fits, shortcut, value, lifetimeMs = true, op.shortcut
  if shortcut then value, lifetimeMs = shortcut(op, changed[key] or found[key]) end
  if not value then
    if op.hasLease then op.lease, nextLease = decode('<d', input, nextLease) end
    fits, value, lifetimeMs = apply(op, key)
  end
  if not fits then
    refused[#refused + 1] = encode('<I4', (start - position) / 5)
    if op.enforced == 1 then admitted = false end
  end
  if value and fits and (endsList == 0 or not admitted) and op.isTake then
    keptBack = { key = key, value = value, lifetimeMs = lifetimeMs, next = keptBack }
  elseif value then
    changed[key], lifetimes[key] = value, lifetimeMs
  end
  if endsList == 1 then
    while keptBack and admitted do
      changed[keptBack.key], lifetimes[keptBack.key] = keptBack.value, keptBack.lifetimeMs
      keptBack = keptBack.next
    end
    keptBack, admitted = nil, true
  end
end

-- Step 5: write the keys that changed. Expiry is rounded up, so that neighbours often share its text.
local expiryMs, expiryText
for key = 1, #keys do
  local lifetimeMs = lifetimes[key]
  if lifetimeMs == 0 then
    call('DEL', keys[key])
  elseif lifetimeMs then
    local roundedMs = lifetimeMs < 1e13 and lifetimeMs - lifetimeMs % 100 + spareMs or 1e13
    if roundedMs ~= expiryMs then expiryMs, expiryText = roundedMs, string.format('%d', roundedMs) end
    call('PSETEX', keys[key], expiryText, changed[key])
  end
end

local concat = table.concat
return encode('<dI4', now, #refused) .. (refused[1] and concat(refused) or '')
  .. (keyCount == 1 and found[1] or concat(found, '', 1, keyCount)) .. (related[1] and concat(related) or '')
`);
