// What `npm run bench:wide` times: each feature, through each interface, at each size.
export const IN_FLIGHT = 32;

export const SIZES = {
  usual: { limits: 1, callers: 1000, keyLength: 16, fields: 10 },
  large: { limits: 10, callers: 10_000, keyLength: 160, fields: 100 },
};

export const INTERFACES = {
  service: 'Service',
  express: 'Express',
  fastify: 'Fastify',
  middleware: 'Middleware',
  graphql: 'GraphQL',
  gateway: 'Gateway',
  events: 'Events',
};

const bucket = { capacity: 1e9, rate: 1, per: '1h' };
const WITH_HANDLERS = ['express', 'fastify', 'graphql', 'gateway', 'events'];
/** A gateway's guard leaves the user on the client, and an event is checked only after the guards. */
const WITH_LOGINS = ['express', 'fastify', 'graphql'];

/**
 * A feature has a `kind` of limit, and its `options` for the callback that reads the caller's key from the input.
 * With `only`, the other interfaces do not have it.
 */
export const FEATURES = {
  none: { title: 'No limit: the whole call' },
  address: { title: 'Token bucket, no `key`', kind: 'tokenBucket', options: () => bucket, hasOneKey: true },
  token: { title: 'Token bucket', kind: 'tokenBucket', options: (key) => ({ ...bucket, key }) },
  user: {
    title: 'The same, by `req.user.id`',
    kind: 'tokenBucket',
    options: () => ({ ...bucket, key: (req) => req.user.id }),
    only: WITH_HANDLERS,
  },
  leaky: { title: 'Leaky bucket', kind: 'leakyBucket', options: (key) => ({ capacity: 1000, rate: 1e6, key }) },
  window: { title: 'Sliding window', kind: 'slidingWindow', options: (key) => ({ capacity: 1e9, per: '1m', key }) },
  quota: { title: 'Quota', kind: 'quota', options: (key) => ({ capacity: 1e9, per: 'month', key }) },
  slots: { title: 'Slots', kind: 'concurrencyLimit', options: (key) => ({ capacity: 1000, key }) },
  waiting: {
    title: 'Waiting for one of 8 slots',
    kind: 'concurrencyLimit',
    options: () => ({ capacity: 8, maxWait: '10s' }),
    hasOneKey: true,
  },
  plans: {
    title: '`planByKey`',
    kind: 'tokenBucket',
    options: (key) => ({ ...bucket, key, planByKey: () => ({ capacity: 2e9, rate: 2 }) }),
  },
  count: {
    title: "`count: 'failures'`",
    kind: 'tokenBucket',
    options: (key) => ({ ...bucket, key, count: 'failures' }),
    only: [...WITH_HANDLERS, 'middleware'],
  },
  perHandler: {
    title: '`perHandler`',
    kind: 'tokenBucket',
    options: (key) => ({ ...bucket, key, perHandler: true }),
    only: WITH_HANDLERS,
  },
  deposit: {
    title: 'A deposit for a password',
    kind: 'tokenBucket',
    options: () => ({ ...bucket, key: (req) => req.user?.id ?? req.ip }),
    hasPassword: true,
    only: WITH_LOGINS,
  },
  inspect: { title: '`inspect`', kind: 'tokenBucket', options: () => bucket, only: ['service'] },
};

export function featuresOf(interfaceName) {
  return Object.keys(FEATURES).filter((name) => FEATURES[name].only?.includes(interfaceName) ?? true);
}

/** Returns a function that gives the next caller's key. A prime stride visits every caller, out of order. */
export function keysOf({ callers, keyLength }) {
  let caller = 0;
  return () => {
    caller = (caller + 7919) % callers;
    return `user-${caller}`.padEnd(keyLength, '-');
  };
}
