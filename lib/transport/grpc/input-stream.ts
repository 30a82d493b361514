// Nest 11 loses the messages of a `@GrpcStreamMethod` if the stream ends before the handler runs. So we pause the stream
// while we check the call.
import { isObservable } from 'rxjs';
import type { Args } from '../../guard/nest.js';
import { callOf } from './call.js';

export function pauseInputStream(args: Args): void {
  if (hasInputStream(args)) callOf(args).pause?.();
}

export function resumeInputStream(args: Args): void {
  if (hasInputStream(args)) setImmediate(() => callOf(args).resume?.());
}

function hasInputStream([data]: Args): boolean {
  return isObservable(data);
}
