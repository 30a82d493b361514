// Decides when a request goes to the load shedder, and refuses one that is shed.
import { type ExecutionContext, HttpStatus } from '@nestjs/common';
import type { ParsedPriority } from '../../../config/priority.js';
import { unavailable } from '../../../core/decision.js';
import { RateLimitException } from '../../../limiter/rate-limit.exception.js';
import type { Args } from '../../nest.js';
import { limitedRequestAmong } from '../attachment.js';
import type { LimitedRequest } from '../limited-request.js';
import { writeRetryAfter } from '../response/headers.js';
import { withoutStack } from '../response/without-stack.js';
import type { Runtime } from '../runtime.js';
import { type Admission, type Entrance, enterOnce } from './ticket.js';

const OVERLOAD = { name: 'overload', capacity: 0 };
const PENDING = Symbol.for('nestjs-buckets:pending-admission');

/** How the requests of one handler are shed. */
export interface Shedding extends Entrance {
  readonly priority: ParsedPriority;
  /** What has charged this request before any guard. */
  chargedEarlier(args: Args): readonly LimitedRequest[];
  /** Lets a page on another origin read our headers. */
  onShed(args: Args): unknown;
}

type Carrier = { [PENDING]?: () => Promise<boolean> };

/** It runs before every guard, so that it protects them too. But a callback for the priority must wait for the guards. */
export function admitEarly(runtime: Runtime, shedding: Shedding, context: ExecutionContext): Admission {
  const { transport, priority } = shedding;
  const args: Args & Carrier = context.getArgs();
  if (typeof priority === 'number') return admit(runtime, shedding, args, priority);

  args[PENDING] = async () => {
    const givenPriority = await priority(transport.request(args), runtime.contextFor(context, transport));
    return admit(runtime, shedding, args, givenPriority);
  };
  return true;
}

/** It runs after the app's guards, and before the limits that wait for those. */
export function admitLate(context: ExecutionContext): Admission {
  const admitNow = (context.getArgs() as Carrier)[PENDING];
  return admitNow ? admitNow() : true;
}

export function isShed(error: unknown): boolean {
  if (!(error instanceof RateLimitException)) return false;
  return error.decision.name === OVERLOAD.name && error.getStatus() === HttpStatus.SERVICE_UNAVAILABLE;
}

/** It rejects if the request is shed. */
function admit(runtime: Runtime, shedding: Shedding, args: Args, priority: number): Admission {
  const admission = enterOnce(runtime.shedder!, shedding, args, priority);
  if (admission === true) return true;
  return Promise.resolve(admission).then((isAdmitted) => isAdmitted || refuse(shedding, args));
}

async function refuse(shedding: Shedding, args: Args): Promise<never> {
  // A request that is shed costs nothing.
  for (const request of [...shedding.chargedEarlier(args), limitedRequestAmong(args)]) {
    if (!request) continue;
    await request.reservation.cancel();
    request.writeHeaders();
  }

  // Each call gets an exception of its own, because the app's filters may change it.
  const refusal = withoutStack(() => new RateLimitException(unavailable(OVERLOAD)));
  shedding.onShed(args);
  writeRetryAfter(shedding.transport.response(args), refusal);
  throw refusal;
}
