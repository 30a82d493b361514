import { type ArgumentsHost, Catch, type ExceptionFilter, type HttpException, type Type } from '@nestjs/common';
import { EXCEPTION_FILTERS_METADATA, FILTER_CATCH_EXCEPTIONS } from '@nestjs/common/constants.js';
import { type ApplicationConfig, BaseExceptionFilter, type HttpAdapterHost } from '@nestjs/core';
import { bind } from '../guard/boot/declarations.js';
import { writeRefusal } from '../guard/request/response/app-refusals.js';
import { InvalidInputException } from '../guard/request/callbacks/invalid-input.exception.js';
import { objectOf } from '../guard/request/attachment.js';
import type { Limiter } from '../limiter/limiter.js';
import { RateLimitException } from '../limiter/rate-limit.exception.js';
import { trySendShed } from './http/send-shed.js';
import { transportOfCall } from './index.js';

/** Sends a refusal that none of the app's filters has caught, whether the guard or the app threw it. */
@Catch(RateLimitException, InvalidInputException)
export class RefusalFilter implements ExceptionFilter {
  /** @param app Left out on a gateway or a microservice, which has no response to write to. */
  constructor(private readonly app?: { readonly adapterHost: HttpAdapterHost; readonly limiter: Limiter }) {}

  catch(refusal: HttpException, host: ArgumentsHost): unknown {
    const args = host.getArgs();
    const transport = transportOfCall(host.getType(), args);
    if (!transport) throw refusal;

    const response = transport.response(args);
    if (this.app) writeRefusal(response, refusal, this.app.limiter);
    if (transport.send) return transport.send(refusal, args);

    const isSent = response !== undefined && trySendShed(refusal, host.switchToHttp().getResponse());
    if (isSent) return undefined;
    return new BaseExceptionFilter(this.app?.adapterHost.httpAdapter).catch(refusal, host);
  }
}

/** By call: the app's configuration, if its global filters apply to that call. */
const configs = new WeakMap<object, ApplicationConfig>();

/** Where global guards run, global filters do too. Gateways are the exception. */
export function noteGlobalFilters(host: ArgumentsHost, config: ApplicationConfig): void {
  if (host.getType() !== 'ws') configs.set(objectOf(host.getArgs()), config);
}

/**
 * For gateways and hybrid apps, which global filters may not reach. Nest tries a class's filters before the global
 * ones, so where those do apply, this one hands the refusal on to them.
 */
@Catch(RateLimitException, InvalidInputException)
class ClassRefusalFilter extends RefusalFilter {
  override catch(refusal: HttpException, host: ArgumentsHost): unknown {
    const globalFilters = configs.get(objectOf(host.getArgs()))?.getGlobalFilters();
    const filter = globalFilters?.findLast((each) => catches(each, refusal));
    return filter ? filter.catch(refusal, host) : super.catch(refusal, host);
  }
}

const classFilter = new ClassRefusalFilter();

/** Nest tries a class's filters from last to first, so the app's own come before this one. */
export function bindRefusalFilter(host: Type): void {
  bind(EXCEPTION_FILTERS_METADATA, host, classFilter, 'first');
}

/** A filter that names no types catches every error. */
function catches(filter: ExceptionFilter, error: Error): boolean {
  const types: Type[] = Reflect.getMetadata(FILTER_CATCH_EXCEPTIONS, filter.constructor) ?? [];
  return types.length === 0 || types.some((type) => error instanceof type);
}
