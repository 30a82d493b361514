// With `trust proxy: true`, Express and Fastify take the first address in X-Forwarded-For, which the client has written.
import type { AnyRequest } from '../../../kinds/options.js';

// Both addresses are from ranges that are kept for documentation.
const FORGED = '203.0.113.1';
const PROXY = '198.51.100.1';
/** It is more than any app has. */
const PROXY_COUNT = 30;
const HOPS = [FORGED, ...Array<string>(PROXY_COUNT).fill(PROXY)].join();

export const EVERY_HOP_IS_TRUSTED =
  'The HTTP framework trusts every proxy ("trust proxy" in Express, "trustProxy" in Fastify), so any client can choose ' +
  'its address with X-Forwarded-For. In the options of RateLimitModule, set "trustProxy" to the number of your proxies, ' +
  "such as 1, or to their addresses. You can leave the framework's setting as it is.";

/** Asks the framework for the address of a forged request. Neither framework tells in another way what it trusts. */
export function trustsEveryHop(requestPrototype: object | null | undefined): boolean {
  if (!requestPrototype) return false;
  const message = { headers: { 'x-forwarded-for': HOPS }, socket: { remoteAddress: PROXY } };
  // Express reads the request itself, and Fastify reads its `raw`.
  const properties = Object.getOwnPropertyDescriptors({ ...message, raw: message });
  const request: AnyRequest = Object.create(requestPrototype, properties);
  return request.ip === FORGED;
}
