import { type ArgumentsHost, Catch, type ExceptionFilter } from '@nestjs/common';
import { BaseExceptionFilter, type HttpAdapterHost } from '@nestjs/core';
import { RateLimitException } from './rate-limit.exception.js';
import { writeRetryAfter } from './transport/headers.js';
import { type TransportName, TRANSPORTS } from './transport/transports.js';

/** Answers a `RateLimitException` from the app's own code, such as from `acquire`, as the guard would have. */
@Catch(RateLimitException)
export class RateLimitFilter implements ExceptionFilter {
  constructor(private readonly adapterHost: HttpAdapterHost) {}

  catch(exception: RateLimitException, host: ArgumentsHost): unknown {
    const type = host.getType<TransportName>();
    const transport = TRANSPORTS[type];
    if (!transport) throw exception;
    writeRetryAfter(transport.response(host.getArgs()), exception);
    if (type === 'http') return new BaseExceptionFilter(this.adapterHost.httpAdapter).catch(exception, host);
    const refusal = transport.refusal(exception);
    if (!transport.filter) throw refusal;
    return transport.filter.catch(refusal, host);
  }
}
