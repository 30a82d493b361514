import type { AbstractHttpAdapter } from '@nestjs/core';
import { EVERY_HOP_IS_TRUSTED, trustsEveryHop } from '../../guard/request/address/trusted-hops.js';
import type { AnyRequest } from '../../kinds/options.js';
import type { ParsedLimit } from '../../config/parse-limit.js';

/** Stops the boot if clients could escape one of these limits by choosing their address. */
export function checkTrust(limits: readonly ParsedLimit[], adapter: AbstractHttpAdapter | undefined): void {
  const byAddress = limits.find(({ key, rule }) => !key && !rule.dryRun);
  if (!byAddress) return;

  const requestPrototype = requestPrototypeOf(adapter?.getInstance());
  if (trustsEveryHop(requestPrototype)) {
    throw new TypeError(`${byAddress.place} counts addresses. ${EVERY_HOP_IS_TRUSTED}`);
  }
}

/**
 * Express has the prototype of its requests as `request`. Fastify keeps its class behind a symbol. If that changes,
 * `ClientAddresses` still finds out at the first request.
 */
function requestPrototypeOf(server: AnyRequest): object | undefined {
  const symbols = Object.getOwnPropertySymbols(server ?? {});
  const fastifyKey = symbols.find(({ description }) => description === 'fastify.Request');
  return fastifyKey ? server[fastifyKey].prototype : server?.request;
}
