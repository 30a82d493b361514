// A script that uses the service and never calls app.close(). It prints whether its last call was degraded.
import 'reflect-metadata';
import { once } from 'node:events';
import { NestFactory } from '@nestjs/core';
import { Cluster } from 'ioredis';
import { leakyBucket, RateLimitModule, RateLimitService } from 'nestjs-buckets';

const { cluster, ...options } = JSON.parse(process.argv[2]);
if (cluster) options.redis = new Cluster(cluster, { lazyConnect: true });
const credentials = async () => ({ username: 'default', password: 'any' });
const module = RateLimitModule.forRoot({ ...options, credentials });
const limiter = (await NestFactory.createApplicationContext(module, { logger: false })).get(RateLimitService);

// The test may break Redis before it closes our input.
console.log('ready');
await once(process.stdin.resume(), 'end');

const paced = leakyBucket({ name: 'paced', capacity: 10, rate: 2 });
const key = process.pid;
limiter
  .acquire(paced, key)
  .then(() => limiter.acquire(paced, key))
  .then(({ degraded }) => console.log(degraded ? 'degraded' : 'up'));
