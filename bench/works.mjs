const ours = (title, settings) => ({ title: `nestjs-buckets, ${title}`, library: 'buckets', ...settings });
const pipelined = (library) => ({ title: 'the same, auto-pipelining', library, peer: true, pipelined: true });
/** Its slices expire between two rounds, so each round first fills them again. */
const shortWindow = { kind: 'window', per: '500ms', leadInMs: 500 };

/** Each contender is a library, with the settings that differ from its defaults. */
export const CONTENDERS = {
  buckets: { title: 'nestjs-buckets', library: 'buckets' },
  tolerant: ours('`tolerance: 0.1`', { limitOptions: { tolerance: 0.1 } }),
  showingKeys: ours('`showKeys: true`', { limitOptions: { showKeys: true } }),
  keepingStats: ours('`stats: true`', { moduleOptions: { stats: true } }),
  quota: ours('a quota', { kind: 'quota' }),
  window: ours('a sliding window', { kind: 'window', per: '30d' }),
  usedWindow: ours('a window with about 8 slices in use', shortWindow),
  fullWindow: ours('a window with every slice in use', shortWindow),
  slots: ours('a slot taken and released', { kind: 'concurrency' }),
  overridden: ours('an override of every key', { isOverridden: true }),
  refusing: ours('all refused', { capacity: 10 }),
  shedding: ours('with load shedding on', { moduleOptions: { shedLoad: true } }),
  proxied: ours('1,000 IPv6 clients behind a proxy', { isProxied: true, moduleOptions: { trustProxy: 'loopback' } }),
  flexible: { title: 'rate-limiter-flexible', library: 'flexible', peer: true },
  flexiblePiped: pipelined('flexible'),
  flexibleCached: { title: 'the same, inMemoryBlockOnConsumed', library: 'flexible', peer: true, cached: true },
  throttler: { title: '@nestjs/throttler', library: 'throttler', peer: true },
  throttlerPiped: pipelined('throttler'),
  plugin: { title: '@fastify/rate-limit', library: 'plugin', peer: true },
  pluginPiped: pipelined('plugin'),
  none: { title: 'no limiter', library: 'none' },
};

export const ROOMY = 1e9;
const PEERS = ['flexible', 'throttler'];
const PEERS_IN_BOTH_SETTINGS = ['flexible', 'flexiblePiped', 'throttler', 'throttlerPiped'];
const HTTP_PEERS = ['throttler', 'throttlerPiped', 'plugin', 'pluginPiped'];

/** Each contender gets this many processes, one after another, and each process this many rounds. */
const base = { processes: 3, rounds: 4, roundMs: 300, warmUpMs: 700, capacity: ROOMY, inFlight: 256, keys: 10_000 };
/** An app has more code for V8 to compile, and needs longer to reach its speed. */
const http = { ...base, http: true, warmUpMs: 3000, inFlight: 64, keys: 1 };
/** For contenders that differ by less than two processes of one contender do. */
const CLOSE_RACE = { processes: 5 };

/** A work with a `title` is a race, and has rows in the table. `inReadme` is its row in the README. */
export const WORKS = {
  many: {
    ...base,
    title: '256 in flight, 10,000 keys',
    inReadme: 'Decisions, 256 in flight, 10,000 keys',
    contenders: ['buckets', 'window', 'usedWindow', 'quota', 'overridden', 'slots', ...PEERS_IN_BOTH_SETTINGS],
  },
  options: {
    ...base,
    processes: 9,
    title: 'The same, with options',
    // A shown key is written at a bucket's first charge, again at about its 17th, and then not for hundreds more.
    warmUpMs: 2000,
    contenders: ['buckets', 'showingKeys', 'keepingStats', 'tolerant'],
  },
  one: {
    ...base,
    title: '256 in flight, one key',
    inReadme: 'Decisions, 256 in flight, one key',
    keys: 1,
    contenders: ['buckets', 'fullWindow', ...PEERS],
  },
  few: {
    ...base,
    title: '8 in flight, 10,000 keys',
    inReadme: 'Decisions, 8 in flight',
    inFlight: 8,
    contenders: ['buckets', ...PEERS],
  },
  serial: {
    ...base,
    title: 'One call at a time, 10,000 keys',
    inReadme: 'Decisions, one call at a time, 10,000 keys',
    inFlight: 1,
    contenders: ['buckets', 'tolerant', ...PEERS],
  },
  serialOne: {
    ...base,
    title: 'One call at a time, one key',
    inReadme: 'Decisions, one call at a time, one key',
    inFlight: 1,
    keys: 1,
    contenders: ['buckets', 'tolerant', ...PEERS],
  },
  flood: {
    ...base,
    title: 'Refused flood, one key',
    inReadme: 'Refusals in a flood',
    keys: 1,
    capacity: 10,
    contenders: ['buckets', 'flexible', 'flexibleCached', 'throttler'],
  },
  cluster: {
    ...base,
    title: '3-node Cluster, 256 in flight',
    cluster: true,
    contenders: ['buckets', ...PEERS_IN_BOTH_SETTINGS],
  },
  far: {
    ...base,
    title: '50 ms round trip, 20,000 a second offered',
    rounds: 1,
    roundMs: 1500,
    roundTripMs: 50,
    perSecond: 20_000,
    contenders: ['buckets', 'flexible'],
  },
  local: {
    ...base,
    // Two processes of one contender differ by more than the options cost.
    processes: 21,
    title: 'In memory, 10,000 keys',
    inReadme: 'Decisions in memory',
    inMemory: true,
    inFlight: 8,
    contenders: ['buckets', 'showingKeys', 'keepingStats', 'flexible'],
  },
  http: {
    ...http,
    ...CLOSE_RACE,
    title: 'Fastify, 64 connections',
    inReadme: 'Requests on Fastify, 64 connections',
    contenders: ['buckets', 'tolerant', 'proxied', 'shedding', 'refusing', 'slots', ...HTTP_PEERS, 'none'],
  },
  lone: {
    ...http,
    title: 'Fastify, one connection',
    inReadme: 'Requests on Fastify, one connection',
    inFlight: 1,
    contenders: ['buckets', 'tolerant', 'throttler', 'plugin', 'pluginPiped', 'none'],
  },
  stacked: {
    ...http,
    title: 'Fastify, three limits by user behind a guard',
    stacked: true,
    contenders: ['buckets', 'throttler', 'throttlerPiped', 'none'],
  },
  pause: { ...base, keys: 2_000_000, inMemory: true, contenders: ['buckets', 'flexible', 'none'] },
  size: { ...base, keys: 200_000, fill: true, contenders: ['buckets', 'showingKeys', 'keepingStats', ...PEERS] },
  scale: base,
  backfill: {},
};
