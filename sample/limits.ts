import type { Request } from 'express';
import { concurrencyLimit, quota } from 'nestjs-buckets';

/** A real app would take the customer from `req.user`, which an auth guard sets. */
export const customerOf = (req: Request): string => req.get('x-customer') || 'demo';

/** The limits that routes name with `@RateLimit`. Their numbers could come from ConfigService. */
export const definitions = [
  quota<Request>({ name: 'reports', capacity: 100, per: 'month', key: customerOf }),
  concurrencyLimit<Request>({ name: 'exports', capacity: 2, key: customerOf }),
];
