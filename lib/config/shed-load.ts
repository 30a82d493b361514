import { type Duration, Settings } from '../core/settings.js';
import { DEFAULT_MAX_WAIT_MS } from '../overload/shedder.js';

export interface ShedLoadOptions {
  /** How long a request may wait for room before it is shed: above 0, and not Infinity. Default `'2500ms'`. */
  maxWait?: Duration;
  /**
   * One more signal: while it returns true, new requests wait. It is called for each request, and must answer
   * at once. If it throws or returns a promise, we log that once, and it counts as false.
   * It spares a route with under a tenth of the heaviest one's load, in requests a second times usual latency. It also
   * spares a route that is answered as quickly as ever, while earlier requests of another route get no answers.
   */
  isFull?: () => boolean;
  /** Hold nothing back, and only report. Default false. */
  dryRun?: boolean | string;
}

export interface ShedLoadSettings {
  readonly maxWaitMs: number;
  readonly isFull: (() => unknown) | undefined;
  readonly dryRun: boolean;
}

/** Reads the module's `shedLoad`. It gives undefined if that is off. */
export function readShedLoad(module: Settings): ShedLoadSettings | undefined {
  const given = module.get('shedLoad');
  if (typeof given === 'object' && given !== null) return readOptions(given);
  const mode = module.choice('shedLoad', [false, true, 'dry-run']);
  return mode ? readOptions({ dryRun: mode === 'dry-run' }) : undefined;
}

function readOptions(options: ShedLoadOptions): ShedLoadSettings {
  const settings = new Settings('RateLimitModule shedLoad', options).allowOnly(['maxWait', 'isFull', 'dryRun']);
  return {
    maxWaitMs: readMaxWait(settings),
    isFull: settings.callback('isFull', '() => pool.waitingCount > 20'),
    dryRun: settings.choice('dryRun', [false, true]),
  };
}

function readMaxWait(settings: Settings): number {
  // A bare 0 would be told to add a unit, and then be refused again.
  const isBareZero = Number(settings.get('maxWait')) === 0;
  const maxWaitMs = isBareZero ? 0 : settings.unboundedDuration('maxWait', `${DEFAULT_MAX_WAIT_MS}ms`);
  if (maxWaitMs > 0 && maxWaitMs < Infinity) return maxWaitMs;
  return settings.reject('maxWait', "Give a duration above 0 and below Infinity, such as '500ms'.");
}
