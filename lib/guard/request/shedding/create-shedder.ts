import { inspect, types } from 'node:util';
import type { Limiter } from '../../../limiter/limiter.js';
import { logOnce } from '../../../limiter/logger.js';
import { nodeLoop } from '../../../overload/loop.js';
import { Shedder } from '../../../overload/shedder.js';

/** The app's shedder, if it has `shedLoad`. */
export function createShedder(limiter: Limiter): Shedder | undefined {
  const { shedLoad } = limiter.settings;
  if (!shedLoad) return undefined;
  const isFull = shedLoad.isFull && withoutFailure(shedLoad.isFull, limiter);
  return new Shedder(nodeLoop, { ...shedLoad, isFull }, (event) => limiter.reporter.reportOverload(event));
}

/** A signal that is broken must not shed anything. */
function withoutFailure(isFull: () => unknown, limiter: Limiter): () => boolean {
  const fail = (problem: () => string): false => {
    logOnce('error', limiter, 'isFull', () => `shedLoad's "isFull" counts as false, because it ${problem()}`);
    return false;
  };
  return () => {
    try {
      const answer = isFull();
      if (!types.isPromise(answer)) return Boolean(answer);
      answer.catch(() => {});
      return fail(() => 'returned a promise. It must answer at once.');
    } catch (error) {
      return fail(() => `threw ${inspect(error)}`);
    }
  };
}
