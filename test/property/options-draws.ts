// A limit of any kind with a few of the options that it offers, and some things to do with it.
import fc from 'fast-check';
import * as buckets from 'nestjs-buckets';

const oneOf = fc.constantFrom;

export const KINDS = {
  token: { define: buckets.tokenBucket, decorate: buckets.TokenBucket, options: { rate: 2 } },
  leaky: { define: buckets.leakyBucket, decorate: buckets.LeakyBucket, options: { rate: 2, immediate: 4 } },
  window: { define: buckets.slidingWindow, decorate: buckets.SlidingWindow, options: { per: '10s' } },
  quota: { define: buckets.quota, decorate: buckets.Quota, options: { per: 'minute' } },
  concurrency: { define: buckets.concurrencyLimit, decorate: buckets.ConcurrencyLimit, options: {} },
};

/** What a plan or an override may say. */
function numbersFor(kind) {
  const capacity = oneOf(0, 1, 3, 5, 5, 20, Infinity);
  if (kind === 'concurrency') return fc.record({ capacity });
  if (kind === 'quota') return fc.record({ capacity, soft: fc.boolean() }, { requiredKeys: ['capacity'] });
  if (kind === 'window') return fc.record({ capacity, per: oneOf('4s', '40s') }, { requiredKeys: ['capacity'] });
  return fc.record({ capacity, rate: oneOf(0.5, 2, 8) });
}

function overrideOptions(kind) {
  const options = {};
  const forms = { numbers: numbersFor(kind), scale: fc.record({ scale: oneOf(0, 0.1, 0.1, 0.5, 2) }) };
  for (const [form, numbers] of Object.entries(forms)) {
    for (const target of ['everyone', 'the key']) {
      const isForKey = fc.constant(target === 'the key');
      options[`${form} for ${target}`] = fc.record({ numbers, isForKey, forMs: fc.constant(Infinity) });
      options[`${form} for ${target}, for a time`] = fc.record({ numbers, isForKey, forMs: oneOf(2000, 7000, 90_000) });
    }
  }
  return options;
}

/** Each option that this kind offers, with the values to try. */
function optionsOf(kind) {
  return {
    cost: oneOf(0.5, 2, 5, 9),
    plan: numbersFor(kind),
    planByKey: numbersFor(kind),
    reserved: oneOf(2, 7),
    priority: oneOf(1, 'by request'),
    dryRun: fc.constant(true),
    perHandler: fc.constant(true),
    outage: fc.record({ atStep: fc.nat(10), instances: oneOf(1, 2) }),
    ...(kind !== 'concurrency' && { count: oneOf('failures', 'successes') }),
    ...(kind !== 'concurrency' && { blockFor: oneOf([3000], [40_000], [1000, 5000, 100_000]) }),
    ...(kind === 'quota' && { soft: fc.constant(true) }),
    ...overrideOptions(kind),
  };
}

const request = {
  via: oneOf('guard', 'guard', 'consume', 'run'),
  /** Used if the limit has no `cost` of its own. */
  cost: oneOf(1, 1, 3, 4, 5, 8),
  handler: oneOf('list', 'list', 'search'),
  isUrgent: fc.boolean(),
  fails: fc.boolean(),
};
const step = fc.oneof(
  { weight: 7, arbitrary: fc.record({ type: fc.constant('request'), ...request }) },
  { weight: 3, arbitrary: fc.record({ type: fc.constant('retry'), ...request }) },
  { weight: 3, arbitrary: fc.record({ type: fc.constant('pass'), ms: oneOf(1, 250, 1000, 3000, 11_000) }) },
  { weight: 2, arbitrary: fc.record({ type: fc.constant('override'), pick: fc.nat(3) }) },
  { weight: 1, arbitrary: fc.record({ type: oneOf('release', 'reset', 'clear') }) },
);

function scenarioOf(kind) {
  const all = optionsOf(kind);
  // The eight forms of an override would otherwise crowd out the rest.
  const names = Object.keys(all).flatMap((name) => (name.includes(' for ') ? [name] : [name, name]));
  const options = fc
    .uniqueArray(oneOf(...names), { minLength: 2, maxLength: 6 })
    .filter((chosen) => !(chosen.includes('plan') && chosen.includes('planByKey')))
    .chain((chosen) => fc.record(Object.fromEntries(chosen.map((name) => [name, all[name]]))));
  const steps = fc.array(step, { minLength: 1, maxLength: 30, size: 'max' });
  return fc.record({ kind: fc.constant(kind), options, steps });
}

export const scenarios = fc.oneof(...Object.keys(KINDS).map(scenarioOf));
