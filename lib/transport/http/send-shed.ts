import type { ServerResponse } from 'node:http';
import type { HttpException } from '@nestjs/common';
import { isShed } from '../../guard/request/shedding/shedding.js';
import type { AnyRequest } from '../../kinds/options.js';

/**
 * Answers a shed request on Express, and gives whether it has. Express's own `json` hashes the body for an ETag, which
 * takes CPU from the real work when most answers are refusals. A Fastify reply must pass its hooks, and is cheap.
 */
export function sendShed(refusal: HttpException, reply: AnyRequest): boolean {
  if (!isShed(refusal) || reply.raw) return false;
  const body = JSON.stringify(refusal.getResponse());
  const headers = { 'Content-Type': 'application/json; charset=utf-8', 'Content-Length': Buffer.byteLength(body) };
  (reply as ServerResponse).writeHead(refusal.getStatus(), headers).end(body);
  return true;
}
