import { Catch, type RpcExceptionFilter } from '@nestjs/common';
import { type Observable, throwError } from 'rxjs';
import { Refusal, toRefusal } from './refusal.js';
import type { Transport } from './transport.js';

@Catch(Refusal)
class RpcRefusalFilter implements RpcExceptionFilter {
  catch(refusal: Refusal): Observable<never> {
    return throwError(() => refusal.toPayload());
  }
}

export const rpc: Transport = {
  hasAppLimits: false,
  request: (args) => args[0],
  // A message has no address, so without a `key` all of them share a bucket.
  origin: () => undefined,
  response: () => undefined,
  scope: (args) => args[1],
  refusal: toRefusal,
  filter: new RpcRefusalFilter(),
};
