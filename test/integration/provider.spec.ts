import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { atOnce, cleanUp, sharedRedis } from '../support/harness.js';

const redis = sharedRedis();
const PER_SECOND = { requests: 50, tokens: 10_000 };
/** What the workers may send at once, in seconds' worth. */
const BURST = 0.5;
const [RUN_MS, BACK_OFF_MS, INJECT_AT_MS] = [5000, 1000, 2000];

/** One model of a mock provider. It has a bucket of one second for each limit, and once asks everybody to back off. */
class Model {
  readonly used = { requests: 0, tokens: 0 };
  /** For each 429 that was not injected: how long after the injected one its call was made. */
  readonly refusedAfterMs: number[] = [];
  injectedAt = -Infinity;
  private readonly level = { requests: 0, tokens: 0 };
  private startedAt: number | undefined;
  private at = 0;

  /** Returns the tokens used, or undefined for a 429. */
  answer({ maxTokens, madeAt }): number | undefined {
    const now = Date.now();
    const elapsedMs = now - (this.startedAt ??= now);
    if (elapsedMs >= INJECT_AT_MS && this.injectedAt < 0) return void (this.injectedAt = now);

    const cost = { requests: 1, tokens: maxTokens * 0.75 };
    const kinds = ['requests', 'tokens'];
    for (const kind of kinds)
      this.level[kind] = Math.max(0, this.level[kind] - ((now - this.at) * PER_SECOND[kind]) / 1000);
    this.at = now;
    if (now < this.injectedAt + BACK_OFF_MS || kinds.some((kind) => this.level[kind] + cost[kind] > PER_SECOND[kind]))
      return void this.refusedAfterMs.push(madeAt - this.injectedAt);
    for (const kind of kinds) {
      this.level[kind] += cost[kind];
      if (elapsedMs < RUN_MS) this.used[kind] += cost[kind];
    }
    return cost.tokens;
  }

  /** The bursts at the start and after the back-off come on top of the rate, so they must not hide a shortfall. */
  shareOf(kind: string): number {
    return this.used[kind] / (PER_SECOND[kind] * ((RUN_MS - BACK_OFF_MS) / 1000 + 2 * BURST));
  }
}

test("three workers use 90% of a provider's limits, and get no 429 but those around one that it injects", async () => {
  const models = { short: new Model(), long: new Model() };
  const server = createServer(async (req, res) => {
    if (req.method !== 'POST') return res.end();
    const call: any = await json(req);
    const usedTokens = models[call.model].answer(call);
    if (usedTokens === undefined) return res.writeHead(429, { 'Retry-After': BACK_OFF_MS / 1000 }).end();
    await sleep(20);
    res.end(JSON.stringify({ usedTokens }));
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  cleanUp(() => server.close().closeAllConnections());

  const options = { ...redis.options(), url: `http://127.0.0.1:${(server.address() as any).port}` };
  const workers = await atOnce(3, async () => {
    const worker = fork('test/support/provider-worker.mjs', [JSON.stringify(options)], { execArgv: [] });
    cleanUp(() => worker.kill() && once(worker, 'exit'));
    await once(worker, 'message');
    return worker;
  });
  // Requests are what holds back the short prompts, and tokens the long ones.
  for (const worker of workers) worker.send({ short: [20, 60, 100], long: [200, 400, 800] });
  await sleep(RUN_MS + 200);

  for (const { injectedAt, refusedAfterMs } of Object.values(models)) {
    expect(injectedAt).toBeGreaterThan(0);
    expect(refusedAfterMs.filter((ms) => Math.abs(ms) > 100)).toEqual([]);
  }
  expect(models.short.shareOf('requests')).toBeGreaterThanOrEqual(0.9);
  expect(models.long.shareOf('tokens')).toBeGreaterThanOrEqual(0.9);
});
