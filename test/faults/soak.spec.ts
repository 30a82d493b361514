import { fork } from 'node:child_process';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { concurrencyLimit, leakyBucket, quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { atOnce, cleanUp, ownRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { seeded } from '../support/seed.js';
import { startProxy } from '../support/tcp-proxy.js';

const CAPACITY = 1e6;
/** Nothing drains while the test runs, so the model only has to add. */
const slow = { capacity: CAPACITY, rate: 1, per: '1000d' };
const LIMITS: any[] = [
  concurrencyLimit({ name: 'slots', capacity: CAPACITY }),
  tokenBucket({ name: 'token', ...slow }),
  leakyBucket({ name: 'leaky', ...slow, immediate: CAPACITY }),
  slidingWindow({ name: 'window', capacity: CAPACITY, per: '1000d' }),
  quota({ name: 'quota', capacity: CAPACITY, per: 'year', anchor: new Date().toISOString() }),
];
const KEYS = 4;
const FAULTS = ['freeze', 'empty', 'snapshot', 'log'];
const USES = ['consume', 'start', 'finish'];
const CORRECTIONS = ['credit', 'block', 'override', 'clear'];
/** Nothing listens on this port. */
const NOWHERE = 1;

function stepsWith(extra) {
  const step = fc.record({
    type: fc.constantFrom(...Array(5).fill(USES).flat(), ...CORRECTIONS, 'boot', 'reconnect', 'return', extra, extra),
    pick: fc.nat(1000),
    caller: fc.nat(LIMITS.length * KEYS - 1),
    amount: fc.integer({ min: 1, max: 50 }),
  });
  return fc.array(step, { minLength: 50, maxLength: 50 });
}

async function startWorker() {
  const child = fork('test/faults/soak-worker.mjs', [], { execArgv: [] });
  cleanUp(() => child.kill('SIGKILL'));
  await once(child, 'message');
  return async (...command) => {
    child.send(command);
    const [{ result }] = await once(child, 'message');
    return result;
  };
}

/** Apps in three real processes. Each reaches Redis through a proxy, so that we decide when it finds Redis again. */
class Fleet {
  readonly apps: any[] = [];

  constructor(
    private readonly server,
    private readonly workers,
  ) {}

  get away() {
    return this.apps.filter(({ isAway }) => isAway);
  }

  async boot() {
    const proxy = await startProxy(this.server.port);
    cleanUp(proxy.close);
    const worker = this.workers[this.apps.length % this.workers.length];
    const ask = (...command) => worker(proxy.url, ...command);
    await ask('boot');
    this.apps.push({ ask, proxy, isAway: false });
  }

  async reconnect(app) {
    const { connections } = app.proxy;
    app.proxy.cut();
    await until(() => app.proxy.connections > connections);
    await this.welcome(app);
  }

  async keepAllAway() {
    for (const app of this.apps) {
      app.isAway = true;
      app.proxy.targetPort = NOWHERE;
    }
  }

  async welcome(app) {
    app.proxy.targetPort = this.server.port;
    await until(async () => !(await app.ask('peek', LIMITS[1], 'nobody')).degraded);
    app.isAway = false;
  }

  async untilAllAre(status) {
    for (const { ask } of this.apps) await until(async () => (await ask('status')) === status);
  }
}

/** Uses the limits, and keeps what Redis should have for each caller. */
class Traffic {
  private readonly callers = LIMITS.flatMap((limit) =>
    Array.from({ length: KEYS }, (_, key) => ({ limit, key, used: 0, isBlocked: false, capacity: CAPACITY })),
  );
  private readonly running: any[] = [];
  private names = 0;

  async use(ask, { type, caller: index, amount }) {
    const caller = this.callers[index];
    const { limit, key } = caller;
    if (type === 'consume' && limit.kind !== 'concurrency') {
      if ((await ask('consume', limit, key, amount)).allowed) caller.used += amount;
    } else if (type === 'start') {
      const name = ++this.names;
      if (!(await ask('start', name, { limit, key, cost: amount }))) return;
      this.running.push({ ask, name, caller, cost: amount });
      caller.used += amount;
    } else if (type === 'finish' && this.running.length > 0) {
      const [work] = this.running.splice(index % this.running.length, 1);
      await work.ask('finish', work.name, amount);
      work.caller.used += (work.caller.limit.kind === 'concurrency' ? 0 : amount) - work.cost;
    }
  }

  async correct(ask, { type, caller: index, amount }) {
    const caller = this.callers[index];
    const { limit, key } = caller;
    if (type === 'block' && key < 2) {
      await ask('block', limit, key, '1d');
      caller.isBlocked = true;
    } else if (type === 'override') {
      caller.capacity = CAPACITY + amount;
      await ask('override', limit, { capacity: caller.capacity }, { key });
    } else if (type === 'clear') {
      caller.capacity = CAPACITY;
      await ask('clearOverride', limit, { key });
    }
  }

  async lower(ask, { type, caller: index, amount }, mayEmpty) {
    const caller = this.callers[index];
    const { limit, key } = caller;
    // What a refund gives back after a reset or a credit depends on the kind, and is not the subject here.
    if (this.running.some((work) => work.caller === caller)) return;
    if (type === 'reset') {
      await ask('reset', limit, key);
      Object.assign(caller, { used: 0, isBlocked: false });
    } else if (limit.kind !== 'concurrency' && (mayEmpty || amount < caller.used)) {
      await ask('adjust', limit, key, -amount);
      caller.used = Math.max(0, caller.used - amount);
    }
  }

  /** As a new process finds it. A slot of a process that has forgotten its key can take a lease's time to end. */
  async expectIn(server, label) {
    const { callers } = this;
    const expected = callers.map(({ limit, ...state }) => ({ name: limit.name, ...state }));
    const { app, limiter } = await startService({ redis: server.url });
    const stateOf = async ({ limit, key }) => {
      const { name, used, reason, capacity } = await limiter.peek(limit, key);
      return { name, key, used, isBlocked: reason === 'blocked', capacity };
    };
    let found;
    const matches = async () => {
      found = await Promise.all(callers.map(stateOf));
      return JSON.stringify(found) === JSON.stringify(expected);
    };
    await until(matches, 15_000).catch(() => {});
    expect({ label, callers: found }).toEqual({ label, callers: expected });
    await app.close();
  }
}

// Not both in one run, and no SCRIPT FLUSH while a process is away: lua/restore.ts says what is not exact then.
test.each(['reset', 'flush'])(
  'through restarts, boots, reconnects and %s at any moment, each caller stays exactly right',
  async (extra) => {
    const server = await ownRedis();
    const fleet = new Fleet(server, await atOnce(3, startWorker));
    const traffic = new Traffic();
    for (let i = 0; i < 3; i++) await fleet.boot();

    async function perform(step, isRedisUp) {
      const { type, pick } = step;
      const { apps, away } = fleet;
      const app = apps[pick % apps.length];
      // Half of the calls go to the newest app, which is the one that knows least.
      if (USES.includes(type)) return traffic.use(pick > 500 ? apps.at(-1).ask : app.ask, step);
      if (!isRedisUp) return;
      if (type === 'boot') return fleet.boot();
      if (type === 'return') return away.length > 0 && fleet.welcome(away[pick % away.length]);
      if (type === 'flush') return away.length === 0 && server.admin.script('FLUSH');
      if (app.isAway) return;
      if (type === 'reconnect') return fleet.reconnect(app);
      if (type !== 'reset' && type !== 'credit') return traffic.correct(app.ask, step);
      if (away.length === 0) return traffic.lower(app.ask, step, extra === 'reset');
    }

    const { seed } = seeded(1);
    const lists = fc.sample(stepsWith(extra), { seed, numRuns: 4 * FAULTS.length, unbiased: true });
    const play = async (isRedisUp) => {
      for (const step of lists.shift()!) await perform(step, isRedisUp);
    };
    const [faults] = fc.sample(fc.shuffledSubarray(FAULTS, { minLength: FAULTS.length }), { seed, numRuns: 1 });
    for (const fault of faults) {
      const appendOnly = fault === 'log' ? 'yes' : 'no';
      await server.admin.config('SET', 'appendonly', appendOnly);
      await until(async () => /aof_rewrite_in_progress:0\s+aof_rewrite_scheduled:0/.test(await server.admin.info()));
      await play(true);
      await server.admin.save();
      await play(true);

      await fleet.keepAllAway();
      if (fault === 'freeze') server.freeze();
      else await server.kill().then(() => fleet.untilAllAre('degraded'));
      await play(false);
      await fleet.untilAllAre('degraded');
      if (fault === 'empty') rmSync(join(server.folder, 'dump.rdb'));
      server.flags = ['--appendonly', appendOnly];
      await (fault === 'freeze' ? server.thaw() : server.launch());

      // A new process is often the first to find Redis.
      if (lists[0][0].pick % 4 > 0) await fleet.boot();
      await play(true);
      for (const app of fleet.away) app.proxy.targetPort = server.port;
      for (const app of fleet.away) await fleet.welcome(app);
      await traffic.expectIn(server, fault);
    }
  },
  240_000,
);
