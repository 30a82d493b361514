import type { ServerResponse } from 'node:http';
import type { HttpException } from '@nestjs/common';
import { isShed } from '../../guard/request/shedding/shedding.js';
import type { AnyRequest } from '../../kinds/options.js';

/**
 * A fast path that answers a shed request on Express. It returns false for any other refusal or server.
 * Express's own `json` hashes the body for an ETag, which takes CPU from the real work when most answers are refusals.
 * A Fastify reply is cheap already, and it must pass the app's hooks.
 */
export function trySendShed(refusal: HttpException, reply: AnyRequest): boolean {
  const isFastify = Boolean(reply.raw);
  if (!isShed(refusal) || isFastify) return false;

  const body = JSON.stringify(refusal.getResponse());
  const headers = { 'Content-Type': 'application/json; charset=utf-8', 'Content-Length': Buffer.byteLength(body) };
  (reply as ServerResponse).writeHead(refusal.getStatus(), headers).end(body);
  return true;
}
