// Another process of the same app, on the built package. It makes the calls it is sent, all at once.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { Cluster } from 'ioredis';
import { RateLimitModule, RateLimitService } from 'nestjs-buckets';

const { clusterPort, ...options } = JSON.parse(process.argv[2]);
if (clusterPort) options.redis = new Cluster([{ host: '127.0.0.1', port: clusterPort }], { lazyConnect: true });
const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(options), { logger: false });
const limiter = app.get(RateLimitService);

process.on('message', async ({ count, method, args }) => {
  const call = async () => ({ ...(await limiter[method](...args)), at: Date.now() });
  process.send(await Promise.all(Array.from({ length: count }, call)));
});
process.on('disconnect', () => app.close());
process.send('ready');
