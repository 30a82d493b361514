// OpenTelemetry patches ioredis when it is required. If we imported it first, the app's own commands would have no spans.
const assert = require('node:assert/strict');
const { IORedisInstrumentation } = require('@opentelemetry/instrumentation-ioredis');
const { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } = require('@opentelemetry/sdk-trace-node');

const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
new IORedisInstrumentation({ requireParentSpan: false }).enable();

const { RateLimitModule, RateLimitService, tokenBucket } = require('nestjs-buckets');
const { NestFactory } = require('@nestjs/core');
const { Redis } = require('ioredis');

async function main() {
  const module = RateLimitModule.forRoot({ redis: process.env.REDIS_URL, prefix: 'tracing' });
  const app = await NestFactory.createApplicationContext(module, { logger: ['error', 'warn'] });
  const decision = await app.get(RateLimitService).consume(tokenBucket({ name: 'a', capacity: 1, rate: 1 }), 'k');
  const redis = new Redis(process.env.REDIS_URL);
  await redis.get('own');
  redis.disconnect();
  await app.close();
  assert.deepEqual([decision.allowed, decision.degraded], [true, false]);
  assert(exporter.getFinishedSpans().some(({ name }) => name === 'get'));
}

main();
