// Options that are right alone can be wrong together. This holds a few at a time against a plain model, through the
// guard and the service, in memory and on Redis.
import { expect, test } from '@jest/globals';
import { Controller, Get, Headers, HttpException } from '@nestjs/common';
import fc from 'fast-check';
import { ManualClock, RateLimitException } from 'nestjs-buckets';
import { KINDS as ALL_KINDS } from '../../lib/kinds/index.js';
import { cleanUpNow, cleanUp, ourLogs, recordEvents, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { seeded } from '../support/seed.js';
import { startProxy } from '../support/tcp-proxy.js';
import { KINDS, scenarios } from './options-draws.js';
import { CallerModel } from './options-model.js';

const redis = sharedRedis();
const START = Date.parse('2026-05-04T10:00:20Z');
const KEY = 'ann';
const CAPACITY = 10;
const DAY_MS = 86_400_000;

const withPerMs = (numbers) => (numbers?.per ? { ...numbers, perMs: parseInt(numbers.per) * 1000 } : numbers);

/** One app with one limit, and the model of its one caller. */
class Trial {
  readonly clock = new ManualClock(START);
  /** For each handler, and for the service. Without `perHandler`, they are all one. */
  private readonly counts: Record<string, CallerModel>;
  private readonly models: CallerModel[];
  /** That of the request at hand. */
  private model: CallerModel;
  /** The limit as the service is given it. */
  private readonly limit;
  private readonly declared;
  private readonly overrides: any[];
  private readonly holders: any[] = [];
  private app;
  private events;
  private proxy;
  private isDown = false;

  constructor(
    private readonly kind: string,
    private readonly options,
    private readonly seen: Set<string>,
  ) {
    const { cost, plan, planByKey, reserved, count, blockFor, soft, dryRun, perHandler } = options;
    this.declared = KINDS[kind].define({
      ...KINDS[kind].options,
      ...JSON.parse(JSON.stringify({ reserved, count, soft, dryRun, blockFor: blockFor?.map((ms) => `${ms}ms`) })),
      perHandler,
      name: 'n',
      capacity: CAPACITY,
      key: () => KEY,
      cost: cost ?? ((req) => Number(req.headers.cost)),
      ...(plan && { plan: () => plan }),
      ...(planByKey && { planByKey: () => planByKey }),
    });
    // A spread cannot show that it is the plan which leaves out `soft`.
    this.limit = { ...this.declared, ...(soft && plan?.capacity === 0 && { soft: false }), ...plan };
    this.overrides = Object.keys(options).flatMap((name) => (name.includes(' for ') ? [options[name]] : []));
    const numbers = withPerMs({ ...this.declared, blockSteps: blockFor });
    const newModel = () => new CallerModel(kind, numbers, withPerMs(plan ?? planByKey));
    const service = newModel();
    this.counts = { service, list: perHandler ? newModel() : service, search: perHandler ? newModel() : service };
    this.models = [...new Set(Object.values(this.counts))];
    this.model = service;
  }

  async start(isOnRedis: boolean) {
    const { outage, priority } = this.options;
    const limited = KINDS[this.kind].decorate(this.declared);
    @Controller()
    @limited
    class Shop {
      @Get('list')
      list(@Headers('fails') fails) {
        if (fails === 'true') throw new HttpException('No', 422);
      }

      @Get('search')
      search(@Headers('fails') fails) {
        this.list(fails);
      }
    }
    // The timeout is long, so that a busy machine is no outage.
    const store: any = isOnRedis ? { ...redis.options(), timeout: '20s', instances: outage?.instances } : {};
    if (isOnRedis && outage) {
      this.proxy = await startProxy(redis.server.port);
      cleanUp(this.proxy.close);
      store.redis = this.proxy.url;
    }
    const byRequest = (req) => Number(req.headers.priority);
    const settings = { ...store, clock: this.clock, priority: priority === 'by request' ? byRequest : priority };
    this.app = await startApp(settings, { controllers: [Shop] });
    this.events = recordEvents(this.app.limiter, 'decision');
    cleanUp(() => Promise.all(this.holders.map(({ release }) => release())));
  }

  async play(steps) {
    for (const override of this.overrides.slice(0, 2)) await this.override(override);
    for (const [i, step] of steps.entries()) {
      if (this.proxy && i === this.options.outage.atStep) await this.cutOffRedis();
      if (step.type === 'request') await this.request(step);
      if (step.type === 'retry') await this.retry(step);
      if (step.type === 'pass') await this.pass(step.ms);
      if (step.type === 'release') await this.release();
      if (this.isDown) continue;
      if (step.type === 'override') await this.override(this.overrides[step.pick]);
      if (step.type === 'clear') await this.clear();
      if (step.type === 'reset') await this.reset();
    }
  }

  private async retry(step) {
    const retryAfterMs = await this.request(step);
    // Nobody knows when a slot will come free.
    if (!(retryAfterMs > 0 && retryAfterMs < Infinity) || this.kind === 'concurrency') return;
    await this.pass(retryAfterMs);
    expect(await this.request(step)).toBe(0);
    this.seen.add('a retry');
  }

  /** Gives its `retryAfterMs`, if that is known. */
  private async request({ via, handler, cost: ownCost, isUrgent, fails }) {
    const { options } = this;
    const now = this.clock.now();
    const cost = options.cost ?? ownCost;
    const priority = options.priority === 'by request' ? Number(isUrgent) : (options.priority ?? 0);
    await this.expectPeek({ cost, priority: 0 });

    const way = this.wayOf(via, handler, { cost, priority });
    this.model = this.counts[way === 'guard' ? handler : 'service'];
    const { model } = this;
    if (!way) return 0;
    const request = { cost, priority: way === 'consume' ? 0 : priority };
    if (way === 'run') return this.run(request);
    const before = model.ask(request, now);
    const response = way === 'guard' ? await this.app.request(`/${handler}`, { ...request, fails }) : undefined;
    if (way === 'consume') await this.app.limiter.consume(this.limit, KEY, cost);
    const charged = before.reason ? 0 : model.charge(cost, now);
    if (before.reason === 'exhausted') model.startBlock(now);
    const { used, remaining } = model.ask(request, now);
    const decision = this.events.at(-1);
    this.expectDecision(decision, request, { ...before, used, remaining }, true);

    const isRefunded = options.count && fails !== (options.count === 'failures');
    // The headers show a refund, but they are sent while the request still has its slots.
    if (response && isRefunded) model.giveBack(charged, now);
    if (response) this.expectResponse(response, decision, request, fails);
    if (response && this.kind === 'concurrency') model.giveBack(charged, now);
    this.seen.add(`${way} ${before.reason ?? 'admitted'}${this.isDown ? ' in an outage' : ''}`);
    return decision.retryAfterMs;
  }

  private wayOf(via, handler, request) {
    if (this.kind === 'concurrency') return via === 'guard' ? 'guard' : 'run';
    // A held request would wait for the clock.
    const isHeld = this.counts[handler].ask(request, this.clock.now()).delayMs > 0;
    // `consume` knows no `count` and no priority.
    if (this.options.count || (this.kind === 'leaky' && request.priority > 0)) return isHeld ? undefined : 'guard';
    return this.kind === 'leaky' && (isHeld || via === 'run') ? 'consume' : via;
  }

  /** It does not wait, and keeps its slots until `release`. */
  private async run(request) {
    const now = this.clock.now();
    const { reason } = this.model.ask(request, now);
    const started = withResolvers();
    const ended = withResolvers();
    const work = () => (started.resolve(true), ended.promise);
    const entry = { limit: this.limit, key: KEY, cost: request.cost };
    const running = this.app.limiter.run(entry, work, { maxWait: '0s', priority: request.priority });
    const hasStarted = await Promise.race([started.promise, running]).catch((error) => {
      expect(error).toBeInstanceOf(RateLimitException);
      return false;
    });
    expect(hasStarted).toBe(!reason || this.options.dryRun === true);
    const slots = reason ? 0 : this.model.charge(request.cost, now);
    const release = () => (ended.resolve(true), running);
    if (hasStarted && this.kind === 'concurrency') this.holders.push({ release, slots });
    else if (hasStarted) await release();
    this.seen.add(`run ${reason ?? 'admitted'}`);
    return undefined;
  }

  /** Under `perHandler`, it answers for the count that has least room. */
  private async expectPeek(request) {
    const peeked = await this.app.limiter.peek(this.limit, KEY, request.cost);
    const answers = this.models.map((model) => model.ask(request, this.clock.now()));
    if (answers.length === 1) return this.expectDecision(peeked, request, answers[0], !this.options.dryRun);
    expect(peeked.reason !== undefined).toBe(answers.some(({ reason }) => reason));
    if (!peeked.reason) expect(peeked.remaining).toBe(Math.min(...answers.map(({ remaining }) => remaining)));
  }

  /** The `Decision` of a dry run has no times, but its event has. */
  private expectDecision(decision, request, expected, hasTimes) {
    const { reason, remaining, used, capacity, delayMs = 0 } = expected;
    expect({ reason: decision.reason, remaining: decision.remaining }).toEqual({ reason, remaining });
    expect(decision.capacity).toBeCloseTo(capacity, 6);
    expect(decision.degraded).toBe(this.isDown);
    if (this.model.processes === 1) expect(decision.used).toBe(used);
    if (!hasTimes) return;
    expect(decision).toMatchObject({ allowed: !reason, delayMs });
    if (!reason) expect(decision.retryAfterMs).toBe(0);
    else if (this.kind !== 'concurrency' || this.holders.length === 0) this.expectRetry(request, decision.retryAfterMs);
  }

  /** A retry is admitted then, and at no earlier moment at which something changes. */
  private expectRetry(request, retryAfterMs) {
    const now = this.clock.now();
    const isAdmittedAfter = (ms) => !this.model.ask(request, now + ms).reason;
    const changes = this.model.overrides.flatMap(({ endsAt }) => [endsAt - now - 1, endsAt - now]);
    const earlier = [retryAfterMs - 2, DAY_MS, ...changes].filter((ms) => ms > 0 && ms < retryAfterMs - 1);
    expect({ retryAfterMs, admittedAfter: earlier.filter(isAdmittedAfter) }).toEqual({
      retryAfterMs,
      admittedAfter: [],
    });
    if (retryAfterMs < Infinity) expect([retryAfterMs, isAdmittedAfter(retryAfterMs)]).toEqual([retryAfterMs, true]);
  }

  private expectResponse({ status, headers }, decision, request, fails) {
    const isRefused = !decision.allowed && !this.options.dryRun;
    const handled = fails ? 422 : 200;
    expect(status).toBe(isRefused ? 429 : handled);
    const hasRetry = isRefused && decision.retryAfterMs < Infinity;
    expect(headers['retry-after']).toBe(hasRetry ? String(Math.ceil(decision.retryAfterMs / 1000)) : undefined);
    if (this.options.dryRun || decision.capacity === Infinity) return expect(headers.ratelimit).toBeUndefined();

    expect(headers['ratelimit-policy']).toContain(`"n";q=${Math.floor(decision.capacity)};`);
    const [remaining, seconds] = /^"n";r=(\d+);t=(\d+)$/.exec(headers.ratelimit)!.slice(1).map(Number);
    expect(remaining).toBe(this.model.ask(request, this.clock.now()).remaining);
    if (hasRetry) expect(seconds).toBeLessThanOrEqual(Number(headers['retry-after']));
    // A client that waits for `t` must not sleep through a second in which there is more.
    const earlier = this.model.ask(request, this.clock.now() + (seconds - 1) * 1000 - 1);
    if (seconds > 1) expect(earlier.remaining).toBeLessThanOrEqual(remaining);
  }

  private async pass(ms) {
    // In steps, so that the slots in use are renewed in time.
    const stepMs = this.holders.length > 0 ? 4000 : Infinity;
    for (let left = ms; left > 0; left -= stepMs) {
      this.clock.advance(Math.min(left, stepMs));
      await this.untilAnswered();
    }
  }

  /** Answers come in order, so every renewal and refund that was on its way has its own afterwards. */
  private async untilAnswered() {
    await this.app.limiter.peek(this.limit, KEY);
  }

  private async release() {
    const holder = this.holders.shift();
    await holder?.release();
    this.counts.service.giveBack(holder?.slots, this.clock.now());
  }

  private async override(override) {
    if (!override) return;
    const { numbers, isForKey, forMs } = override;
    const where = { ...(isForKey && { key: KEY }), ...(forMs < Infinity && { for: `${forMs}ms` }) };
    await this.app.limiter.override('n', numbers, where);
    const added = { numbers: withPerMs(numbers), isForKey, endsAt: this.clock.now() + forMs };
    for (const model of this.models) model.override(added);
  }

  private async clear() {
    await this.app.limiter.clearOverride('n');
    for (const model of this.models) model.overrides = model.overrides.filter(({ isForKey }) => isForKey);
  }

  private async reset() {
    while (this.holders.length > 0) await this.release();
    await this.app.limiter.reset('n', KEY);
    for (const model of this.models) model.reset();
  }

  private async cutOffRedis() {
    while (this.holders.length > 0) await this.release();
    await this.untilAnswered();
    await this.proxy.close();
    await until(() => this.app.limiter.status === 'degraded');
    this.isDown = true;
    if (this.options.outage.instances === 2) for (const model of this.models) model.shareAmongTwo();
  }
}

function withResolvers() {
  let resolve;
  const promise = new Promise((given) => (resolve = given));
  return { promise, resolve };
}

test('every kind of limit is drawn', () => {
  expect(Object.keys(KINDS).sort()).toEqual(ALL_KINDS.map(({ name }) => name).sort());
});

test.each(['memory', 'Redis'])(
  'on %s, any few options give the numbers that the docs promise',
  async (store) => {
    const seen = new Set<string>();
    const property = fc.asyncProperty(scenarios, async ({ kind, options, steps }) => {
      const meaningless = options.soft && !options.plan && !options.planByKey && (options.blockFor || options.reserved);
      if (meaningless) return expect(() => new Trial(kind, options, seen)).toThrow(/"(blockFor|reserved)".*"soft"/s);
      const trial = new Trial(kind, options, seen);
      try {
        await trial.start(store === 'Redis');
        await trial.play(steps);
      } finally {
        await cleanUpNow();
      }
    });
    await fc.assert(property, { ...seeded(30), unbiased: true });
    expect([...seen]).toEqual(expect.arrayContaining(['guard admitted', 'consume admitted', 'run admitted']));
    expect(ourLogs().filter(({ level }) => level === 'error')).toEqual([]);
  },
  600_000,
);
