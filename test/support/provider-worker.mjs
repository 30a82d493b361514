// A worker that calls a provider as fast as the limits allow, on the built package.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { RateLimitModule, RateLimitService, tokenBucket } from 'nestjs-buckets';

const { url, ...options } = JSON.parse(process.argv[2]);
const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(options), { logger: false });
const limiter = app.get(RateLimitService);

// The provider's rates. The bursts are smaller than its own, because calls can bunch up on the network.
const requests = tokenBucket({ name: 'provider-requests', capacity: 25, rate: 50 });
const tokens = tokenBucket({ name: 'provider-tokens', capacity: 5_000, rate: 10_000 });

async function complete(model, prompt, maxTokens) {
  const limits = [
    { limit: requests, key: model },
    { limit: tokens, key: model, cost: maxTokens },
  ];
  for (;;) {
    const reply = await limiter.run(
      limits,
      async ([, tokenUsage]) => {
        const response = await callProvider(model, prompt, maxTokens);
        if (response.status === 429) {
          await limiter.block(requests, model, `${response.headers.get('retry-after') ?? 1}s`);
          await tokenUsage.settle(0);
          return undefined;
        }
        const body = await response.json();
        await tokenUsage.settle(body.usedTokens);
        return body;
      },
      { maxWait: '2m' },
    );
    if (reply) return reply;
  }
}

function callProvider(model, prompt, maxTokens) {
  return fetch(url, { method: 'POST', body: JSON.stringify({ model, prompt, maxTokens, madeAt: Date.now() }) });
}

async function keepCalling(model, maxTokens) {
  for (let i = 0; ; i++) await complete(model, 'Hello', maxTokens[i % maxTokens.length]);
}

process.on('message', (models) => {
  for (const [model, maxTokens] of Object.entries(models)) for (let i = 0; i < 10; i++) keepCalling(model, maxTokens);
});
process.on('disconnect', () => process.exit());
// The first fetch loads its code, which is slow.
await fetch(url);
process.send('ready');
