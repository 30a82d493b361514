import type { Request } from 'express';
import { concurrencyLimit, leakyBucket, quota, slidingWindow } from 'nestjs-buckets';
import { nameKey } from './keys.js';

/** A real app would take the customer from `req.user`, which an auth guard sets. */
export const customerOf = (req: Request): string => nameKey(req.get('x-customer') ?? '') || 'demo';

/**
 * The limits that `@RateLimit` and the service know by name. Their numbers could come from ConfigService.
 * `showKeys` lets the dashboard list customers by name. Phone numbers are better kept out of Redis.
 */
export const definitions = [
  quota<Request>({ name: 'reports', capacity: 100, per: 'month', key: customerOf, showKeys: true }),
  concurrencyLimit<Request>({ name: 'exports', capacity: 2, key: customerOf, showKeys: true }),
  slidingWindow({ name: 'sms-phone', capacity: 3, per: '1h' }),
  leakyBucket({ name: 'sms-provider', capacity: 1, rate: 5 }),
];
