// A trial calls one callback before the app's guards, and watches what it reads.
import type { AnyRequest, RateLimitCallback } from '../../../kinds/options.js';
import type { RequestState } from '../request-state.js';
import { isPromise } from './answers.js';
import { RequestSpy } from './request-spy.js';

/** One callback's answer before the guards. */
export interface Trial {
  /** Undefined if the callback threw. */
  readonly value: unknown;
  /** False if the callback threw, or read what the guards may add. */
  readonly isFinal: boolean;
  /** Undefined if there was no callback to try. */
  readonly spy?: RequestSpy;
}

/** It never rejects, because a callback may fail only for lack of what the guards add. */
export async function tryCallback(
  callback: RateLimitCallback<AnyRequest, unknown>,
  { req, ctx }: RequestState,
): Promise<Trial> {
  const spy = new RequestSpy(req, ctx);
  try {
    const answer = callback(spy.req, spy.ctx);
    const value = isPromise(answer) ? await answer : answer;
    return { value, isFinal: spy.missing === undefined, spy };
  } catch {
    return { value: undefined, isFinal: false, spy };
  }
}
