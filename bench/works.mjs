/** Each contender is a library, with the settings that differ from its defaults. */
export const CONTENDERS = {
  buckets: { title: 'nestjs-buckets', library: 'buckets' },
  quota: { title: 'nestjs-buckets, a quota', library: 'buckets', kind: 'quota' },
  window: { title: 'nestjs-buckets, a sliding window', library: 'buckets', kind: 'window', per: '30d' },
  usedWindow: {
    title: 'nestjs-buckets, a window with about 8 slices in use',
    library: 'buckets',
    kind: 'window',
    per: '500ms',
  },
  fullWindow: {
    title: 'nestjs-buckets, a window with every slice in use',
    library: 'buckets',
    kind: 'window',
    per: '500ms',
  },
  slots: { title: 'nestjs-buckets, a slot taken and released', library: 'buckets', kind: 'concurrency' },
  bystanders: { title: 'nestjs-buckets, 10,000 overrides of other keys', library: 'buckets', overrides: 'other' },
  overridden: { title: 'nestjs-buckets, an override of every key', library: 'buckets', overrides: 'user' },
  refusing: { title: 'nestjs-buckets, all refused', library: 'buckets', capacity: 10 },
  shedding: { title: 'nestjs-buckets, with load shedding on', library: 'buckets', shedLoad: true },
  orAddress: { title: 'nestjs-buckets, by user or else by address', library: 'buckets', orAddress: true },
  flexible: { title: 'rate-limiter-flexible', library: 'flexible', peer: true },
  flexiblePiped: { title: 'the same, auto-pipelining', library: 'flexible', peer: true, pipelined: true },
  flexibleCached: { title: 'the same, inMemoryBlockOnConsumed', library: 'flexible', peer: true, cached: true },
  throttler: { title: '@nestjs/throttler', library: 'throttler', peer: true },
  throttlerPiped: { title: 'the same, auto-pipelining', library: 'throttler', peer: true, pipelined: true },
  none: { title: 'no limiter', library: 'none' },
};

const PEERS = ['flexible', 'flexiblePiped', 'throttler', 'throttlerPiped'];
export const ROOMY = 1e9;
const base = { capacity: ROOMY, inFlight: 256, keys: 10_000, contenders: ['buckets', ...PEERS] };
const http = { ...base, http: true, inFlight: 64 };

export const WORKS = {
  many: {
    ...base,
    title: '256 in flight, 10,000 keys',
    contenders: ['buckets', 'window', 'usedWindow', 'quota', 'bystanders', 'overridden', 'slots', ...PEERS],
  },
  one: { ...base, title: '256 in flight, one key', keys: 1, contenders: ['buckets', 'fullWindow', ...PEERS] },
  few: { ...base, title: '8 in flight, 10,000 keys', inFlight: 8 },
  serial: { ...base, title: 'One call at a time', inFlight: 1 },
  flood: {
    ...base,
    title: 'Refused flood, one key',
    keys: 1,
    capacity: 10,
    contenders: ['buckets', 'flexible', 'flexibleCached', 'throttler'],
  },
  cluster: { ...base, title: '3-node Cluster, 256 in flight', cluster: true },
  far: {
    ...base,
    title: '50 ms round trip, 20,000 a second offered',
    roundTripMs: 50,
    perSecond: 20_000,
    contenders: ['buckets', 'flexible'],
  },
  local: { ...base, title: 'In memory, 10,000 keys', inMemory: true, inFlight: 8, contenders: ['buckets', 'flexible'] },
  http: {
    ...http,
    title: 'Fastify, 64 connections',
    contenders: ['buckets', 'shedding', 'refusing', 'slots', 'throttler', 'throttlerPiped', 'none'],
  },
  stacked: {
    ...http,
    title: 'Fastify, three limits by user behind a guard',
    stacked: true,
    contenders: ['buckets', 'orAddress', 'throttler', 'throttlerPiped', 'none'],
  },
  pause: { ...base, keys: 2_000_000, inMemory: true, contenders: ['buckets', 'flexible', 'none'] },
  size: { ...base, keys: 200_000, fill: true, contenders: ['buckets', 'flexible', 'throttler'] },
  scale: base,
  backfill: {},
};
