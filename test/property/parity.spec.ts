import { randomUUID } from 'node:crypto';
import { beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { withPlan } from '../../lib/config/numbers.js';
import { parseLimit } from '../../lib/config/parse-limit.js';
import { usesBlockHistory } from '../../lib/core/action.js';
import { applyAll, lifetimeMs } from '../../lib/core/apply.js';
import { historyAt } from '../../lib/core/block-history.js';
import { ByteReader } from '../../lib/core/bytes.js';
import { IdMap, idText, relatedId } from '../../lib/core/id.js';
import { adjust, observe, pay, peek, settle, take } from '../../lib/core/operation.js';
import { decodeRefunds } from '../../lib/kinds/bucket/refunds.lua.js';
import { kindNamed } from '../../lib/kinds/index.js';
import { Batch } from '../../lib/store/redis/batch.js';
import { decodeBlockHistory } from '../../lib/store/redis/lua/block-history.js';
import { FORMATS } from '../../lib/store/redis/lua/kinds.js';
import { LIMITS_SCRIPT } from '../../lib/store/redis/lua/limits.js';
import { EncodedCommand } from '../../lib/store/redis/script-call.js';
import { sharedRedis } from '../support/harness.js';
import { seeded } from '../support/seed.js';

const redis = sharedRedis();
beforeAll(() => redis.server.admin.script('LOAD', LIMITS_SCRIPT.source));
const START = Date.parse('2026-03-28T23:58:00Z');

/** For each key, the rules that may be used on it: the declared one, then a plan's. */
const RULES = (
  [
    ['token', { capacity: 10, rate: 3, per: '7s', blockFor: '900ms' }, { capacity: 25, rate: 40 }],
    ['leaky', { capacity: 8, rate: 2, immediate: 2, maxWait: '3s' }, { capacity: 0 }],
    ['token', { capacity: 5, rate: 1, per: '1d', dryRun: true }, { capacity: Infinity }],
    ['quota', { capacity: 10, per: 'minute', blockFor: '2s' }, { anchor: '2026-01-01T00:00:17Z' }],
    ['quota', { capacity: 7.5, per: 'day' }, { capacity: Infinity, timeZone: 'Europe/Berlin' }],
    ['concurrency', { capacity: 4 }, { capacity: 2 }],
    ['concurrency', { capacity: 3, dryRun: true }, { capacity: Infinity }],
    ['window', { capacity: 10, per: '5s', blockFor: '300ms' }, { capacity: 40, per: '70s' }],
    ['window', { capacity: 100, per: '1m' }, { capacity: 7.5, per: '999ms' }],
    ['quota', { capacity: 2, per: 'minute', soft: true }, { soft: false }],
    ['token', { capacity: 2, rate: 1, per: '1h', blockFor: ['1ms', '900ms', '5s'] }, { capacity: 3, rate: 1 }],
    ['window', { capacity: 1, per: '5s', blockFor: ['300ms', '2s'] }, { capacity: 2 }],
    ['window', { capacity: 101, per: '1m' }, { capacity: 20 }],
  ] as const
).map(([kind, options, plan]) => {
  const limit = parseLimit('test', kindNamed(kind)!, { name: 'n', ...options });
  return [limit.rule, withPlan(limit, plan)];
});

const idOf = (key) => ({ caller: `k${key}`, limit: '' });

const TYPES = ['take', 'waiting', 'peek', 'settle', 'adjust', 'pay', 'observe', 'block', 'reset', 'renew', 'repay'];
const amount = fc.constantFrom(0, 1, 1, 1, 2, 3, 0.1, 2 / 3, 7, 30);
const step = fc.record({
  key: fc.nat(RULES.length - 1),
  type: fc.constantFrom(...TYPES, 'take', 'take', 'take', 'take', 'settle', 'settle'),
  onPlan: fc.constantFrom(0, 0, 0, 1),
  amounts: fc.tuple(amount, amount, amount),
  ms: fc.constantFrom(0, 0, 1, 500, 5000),
  flag: fc.boolean(),
  pick: fc.nat(3),
});
const list = fc.uniqueArray(step, { selector: ({ key }) => key, minLength: 1, maxLength: 4 });
const batch = fc.record({
  advanceMs: fc.constantFrom(0, 0, 0.25, 1, 333, 999, 1000, 4000, 14_000, 60_000, 86_400_000, -1, -2500, -70_000),
  lists: fc.array(list, { minLength: 1, maxLength: 12 }),
});

/** Applies operations with core/ alone, and keeps what Redis should have. */
class Model {
  readonly states = new IdMap<any>();
  readonly refunds = new IdMap<any>();
  readonly histories = new IdMap<any>();
  readonly takes: any[] = [];

  operationFor({ key, type, onPlan, amounts: [a, b, c], ms, flag, pick }, now) {
    const [rule, id] = [RULES[key][onPlan], idOf(key)];
    const recent = this.takes.filter(({ operation }) => operation.id.caller === id.caller).slice(-4);
    const earlier = recent[pick % recent.length];
    const hasSlots = rule.holdsSlots;
    const units = rule.toUnits(a);
    if (type === 'peek') return peek(rule, id, a);
    if (type === 'block') return { type, rule, id, blockMs: ms };
    if (type === 'reset') return { type, rule, id, clearsHistory: flag };
    if (type === 'settle' && earlier) {
      const { operation } = earlier;
      return settle(operation, { ...earlier, degraded: ms === 5000 }, operation.cost, hasSlots || flag ? 0 : a);
    }
    if (type === 'renew' && earlier && hasSlots) {
      return { type, rule, id, lease: earlier.operation.lease, leastSlots: a, mostSlots: a + b };
    }
    // Slots are never adjusted or owed, but their blocks are.
    if (type === 'adjust' && !hasSlots) return adjust(rule, id, flag ? a : -a);
    if (type === 'pay' && !hasSlots) return pay(rule, id, a);
    if (type === 'observe') return observe(rule, id, hasSlots ? 0 : a, ms);
    if (type === 'repay') {
      const [owed, doubtfulUnits] = hasSlots ? [0, 0] : [flag ? units : -units, rule.toUnits(pick % 2 ? b : -b)];
      const history = rule.blockSteps && pick > 0 ? { count: pick, endsAt: now + ms } : undefined;
      return { type, rule, id, units: owed, doubtfulUnits, expectedUnits: rule.toUnits(c), blockMs: ms, history };
    }
    // For slots, there are four processes, each with a lease.
    const taken = take(rule, id, a, 0, type === 'waiting' ? ms : undefined, 1 + pick);
    // A process's own claim changes none of its verdicts.
    const claim = { owner: 1, priority: pick, cost: a, wanted: b, keptSince: Infinity, keepMs: 1000 };
    return type === 'waiting' ? { ...taken, blockMs: 0, claim } : taken;
  }

  apply(operations, now) {
    const found = operations.map(({ id }) => this.states.get(id));
    const related = operations.map((each) => (usesBlockHistory(each) ? this.histories : this.refunds).get(each.id));
    const outcomes = applyAll(operations, found, now, related);
    outcomes.forEach((outcome) => {
      const { type, id } = outcome.operation;
      if (type === 'take') this.takes.push(outcome);
      if (outcome.log) this.refunds.set(id, outcome.log);
      const isOnlyRead = type === 'take' && outcome.reason !== 'exhausted';
      if (outcome.history && !isOnlyRead) this.histories.set(id, outcome.history);
      if (outcome.changed) this.save(id, outcome);
    });
    return outcomes;
  }

  private save(id, outcome) {
    if (lifetimeMs(outcome) > 0) this.states.set(id, outcome.state);
    else this.states.delete(id);
  }
}

const verdictOf = ({ reason, taken, used, added, state, history }: any) => ({
  reason,
  taken,
  used,
  added,
  blocked: state.blockedMs,
  history,
});
/** The level of slots is not stored. */
const stored = (rule, state) => state && { ...state, ...(rule.holdsSlots && { level: 0 }) };

function decode({ format }, value) {
  if (!value) return undefined;
  const bytes = new ByteReader(value);
  return format.decode(bytes, bytes.byte());
}

/** Runs the batches in Redis and in the model. After each, the verdicts and all that is stored must be the same. */
async function compare(batches, seen = new Set<string>()) {
  const { admin } = redis.server;
  const [model, prefix] = [new Model(), randomUUID()];
  const ids = RULES.flatMap((_, key) => [idOf(key), relatedId(idOf(key), 'refunds')]);
  let now = START;
  for (const { advanceMs, lists } of batches) {
    now += advanceMs;
    const expected = lists.map((steps) => {
      const operations = steps.map((each) => model.operationFor(each, now));
      return model.apply(operations, now);
    });
    const call = new Batch(
      expected.map((outcomes) => outcomes.map(({ operation }) => operation)),
      now,
      true,
    );
    const [reply, values, histories] = await Promise.all([
      admin.sendCommand(new EncodedCommand('evalsha', call, call.encode('evalsha', prefix))),
      admin.mgetBuffer(ids.map((id) => prefix + idText(id))),
      admin.mgetBuffer(RULES.map((_, key) => prefix + idText(relatedId(idOf(key), 'blocks')))),
    ]);
    const { outcomes, disputed } = call.decode(Buffer.concat([reply].flat() as Buffer[]));
    const stateOf = (states, refunds) =>
      RULES.map(([rule], key) => ({
        own: stored(rule, states(2 * key, rule)),
        refunds: refunds(2 * key),
      }));
    const inRedis = stateOf(
      (i, rule) => decode(rule, values[i]),
      (i) => (values[i + 1] ? decodeRefunds(new ByteReader(values[i + 1])) : undefined),
    );
    const inModel = stateOf(
      (i) => model.states.get(ids[i]),
      (i) => model.refunds.get(ids[i]),
    );
    const historiesInRedis = histories.map((value) =>
      historyAt(value && decodeBlockHistory(new ByteReader(value)), now),
    );
    const historiesInModel = RULES.map((_, key) => historyAt(model.histories.get(idOf(key)), now));
    const [got, wanted] = [
      [disputed, outcomes.flat().map(verdictOf), inRedis, historiesInRedis],
      [undefined, expected.flat().map(verdictOf), inModel, historiesInModel],
    ].map((each) => JSON.stringify(each));
    if (got !== wanted) expect(JSON.parse(got)).toEqual(JSON.parse(wanted));
    for (const { operation, changed, history } of expected.flat()) {
      if (history?.count) seen.add(`${operation.type} after ${history.count} blocks`);
      if (changed) seen.add(`${FORMATS.indexOf(operation.rule.format)} ${operation.type}`);
    }
  }
  return model;
}

test('the script and core/ give the same verdicts and store the same states, for every operation but a restore', async () => {
  const seen = new Set<string>();
  const batches = fc.array(batch, { minLength: 1, maxLength: 25, size: 'max' });
  await fc.assert(
    fc.asyncProperty(batches, async (drawn) => void (await compare(drawn, seen))),
    seeded(40),
  );
  expect(seen).toContain('take after 3 blocks');
  for (const [algorithm, format] of FORMATS.entries()) {
    const own = RULES.find(([rule]) => rule.format === format)![0].holdsSlots ? 'renew' : 'adjust';
    for (const type of ['take', 'settle', 'observe', 'block', 'reset', 'repay', own]) {
      expect(seen).toContain(`${algorithm} ${type}`);
    }
  }
});

test.each([0, 1, 40])('they agree on a refund log that fills up, with %d ms between refunds', async (advanceMs) => {
  const common = { key: 0, onPlan: 0, amounts: [0.01, 0, 0], ms: 0 };
  const [first, another] = [1, 0.01].map((cost) => [{ ...common, type: 'take', amounts: [cost, 0, 0], pick: 0 }]);
  const refund = (pick) => [{ ...common, type: 'settle', flag: true, pick }];
  // The first charge is refunded over and over, so every refund falls within its duration.
  const again = { advanceMs, lists: [[{ ...common, type: 'adjust', flag: true }], refund(1)] };
  const model = await compare([
    { advanceMs: 0, lists: [first, another] },
    ...Array(90).fill(again),
    { advanceMs, lists: [refund(0)] },
  ]);
  expect(model.refunds.get(idOf(0)).entries.length).toBeGreaterThanOrEqual(16);
});

test('they agree on a window that has more charges than entries', async () => {
  const step = { key: 8, onPlan: 0, amounts: [0.1, 0, 0], ms: 0, pick: 0 };
  const batchOf = (type) => ({ advanceMs: 333, lists: [[{ ...step, type }]] });
  const model = await compare([...Array(130).fill(batchOf('take')), batchOf('settle')]);
  expect(model.states.get(idOf(8)).entries.length).toBeLessThan(100);
});
