import type { ServerResponse } from 'node:http';
import { SHED } from '../../guard/request/shedding.js';
import type { HttpResponse } from '../../guard/request/transport.js';

const BODY = JSON.stringify(SHED.getResponse());
const HEADERS = { ...SHED.headers, 'Content-Type': 'application/json; charset=utf-8', 'Content-Length': BODY.length };

/**
 * Answers a shed request on Express, and gives whether it has. Express's own `json` hashes the body for an ETag, which
 * takes CPU from the real work when most answers are refusals. A Fastify reply must pass its hooks, and is cheap.
 */
export function sendShed(refusal: unknown, response: HttpResponse): boolean {
  if (refusal !== SHED || response.raw) return false;
  (response as unknown as ServerResponse).writeHead(SHED.getStatus(), HEADERS).end(BODY);
  return true;
}
