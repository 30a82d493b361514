import type { AbstractHttpAdapter } from '@nestjs/core';
import { EVERY_HOP_IS_TRUSTED, trustsEveryHop } from '../../guard/request/address/trusted-hops.js';
import type { AnyRequest } from '../../kinds/options.js';
import type { ParsedLimit } from '../../config/parse-limit.js';

/** Stops the boot if clients could escape one of these limits by choosing their address. */
export function checkTrust(limits: readonly ParsedLimit[], adapter: AbstractHttpAdapter | undefined): void {
  const limit = limits.find(({ key, rule }) => !key && !rule.dryRun);
  if (!limit || !trustsEveryHop(requestPrototypeOf(adapter?.getInstance()))) return;
  throw new TypeError(`${limit.place} counts addresses. ${EVERY_HOP_IS_TRUSTED}`);
}

/** Fastify keeps its own behind a symbol. If that changes, `ClientAddresses` still finds out at the first request. */
function requestPrototypeOf(server: AnyRequest): object | undefined {
  const symbol = Object.getOwnPropertySymbols(server ?? {}).find(
    ({ description }) => description === 'fastify.Request',
  );
  return symbol ? server[symbol].prototype : server?.request;
}
