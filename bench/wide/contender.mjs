// One interface at one size, in a process of its own. It answers each message with the CPU time that it has used.
import { NestFactory } from '@nestjs/core';
import { RateLimitService } from 'nestjs-buckets';
import { drive } from '../load.mjs';
import { APPS, limitsOf, moduleOf } from './apps.mjs';
import { FEATURES, IN_FLIGHT, keysOf } from './cases.mjs';

const settings = JSON.parse(process.argv[2]);
process.on('disconnect', () => process.exit());

/** The service has no client, so this process makes the calls too. Each function resolves to whether it was admitted. */
function serviceCall(limiter, feature) {
  const { kind, hasOneKey } = FEATURES[feature];
  const limits = limitsOf(feature, settings);
  const nextKey = hasOneKey ? () => 'all' : keysOf(settings.size);
  const nextTargets = () => {
    const key = nextKey();
    return limits.map((limit) => ({ limit, key }));
  };
  const isAllowed = ({ allowed }) => allowed;

  if (feature === 'none') return async () => nextKey() !== '';
  if (feature === 'inspect') return () => limiter.inspect(nextKey(), limits).then(({ length }) => length > 0);
  if (kind === 'concurrencyLimit' || kind === 'leakyBucket') return () => limiter.run(nextTargets(), () => true);
  if (limits.length === 1) return () => limiter.consume(limits[0], nextKey()).then(isAllowed);
  return () => limiter.consumeAll(nextTargets()).then(isAllowed);
}

async function startService() {
  const app = await NestFactory.createApplicationContext(moduleOf(settings), { logger: ['error'] });
  const limiter = app.get(RateLimitService);
  const calls = Object.fromEntries(settings.features.map((feature) => [feature, serviceCall(limiter, feature)]));
  return { app, calls };
}

const { app, port, calls } = await (APPS[settings.interfaceName] ?? startService)(settings);

process.on('message', async ({ feature, ms }) => {
  const caller = { decide: calls?.[feature], allowed: (result) => result === true };
  const result = feature ? await drive(Array(IN_FLIGHT).fill(caller), { ms }) : {};
  if (app.get(RateLimitService).status !== 'up') process.exit(1);
  const { user, system } = process.cpuUsage();
  process.send({ ...result, cpuMicros: user + system });
});
process.send({ port });
