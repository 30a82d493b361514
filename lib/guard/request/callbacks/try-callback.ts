import type { AnyRequest, RateLimitCallback } from '../../../kinds/options.js';
import { type Caller, isPromise } from './callbacks.js';
import { RequestSpy } from './request-spy.js';

/** One callback's answer before the guards. */
export interface Trial {
  /** Undefined if it threw. */
  readonly value: unknown;
  /** False if it threw, or read what the guards may add. */
  readonly isFinal: boolean;
  readonly spy?: RequestSpy;
}

export function tryCallback(
  callback: RateLimitCallback<AnyRequest, unknown>,
  { req, ctx }: Caller,
): Trial | Promise<Trial> {
  const spy = new RequestSpy(req, ctx);
  const answered = (value: unknown): Trial => ({ value, isFinal: spy.missing === undefined, spy });
  const failed = (): Trial => ({ value: undefined, isFinal: false, spy });
  try {
    const answer = callback(spy.req, spy.ctx);
    return isPromise(answer) ? Promise.resolve(answer).then(answered, failed) : answered(answer);
  } catch {
    return failed();
  }
}
