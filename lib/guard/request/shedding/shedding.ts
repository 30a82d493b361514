// Takes a request to the load shedder, and tells it when the request has ended.
import type { ExecutionContext } from '@nestjs/common';
import type { ParsedPriority } from '../../../config/priority.js';
import { unavailable } from '../../../core/decision.js';
import { RateLimitException } from '../../../limiter/rate-limit.exception.js';
import type { RouteWatch, Ticket } from '../../../overload/route-watch.js';
import type { Shedder } from '../../../overload/shedder.js';
import type { Args } from '../../nest.js';
import { writeRetryAfter } from '../response/headers.js';
import type { LimitedRequest } from '../limited-request.js';
import { limitedRequestAmong } from '../attachment.js';
import type { Runtime } from '../runtime.js';
import type { Transport } from '../transport.js';
import { withoutStack } from '../response/without-stack.js';

/** A handler whose client has left may never answer. Until then, it may still hold a place in a pool. */
const LATE_ANSWER_MS = 5000;
const OVERLOAD = { name: 'overload', capacity: 0 };
const PENDING = Symbol.for('nestjs-buckets:pending-admission');
const ADMISSION = Symbol.for('nestjs-buckets:admission');

/** How the requests of one handler are shed. */
export interface Shedding {
  readonly transport: Transport;
  readonly watch: RouteWatch;
  readonly priority: ParsedPriority;
  /** What has charged this request before any guard. */
  chargedEarlier(args: Args): readonly LimitedRequest[];
  /** Lets a page on another origin read our headers. */
  onShed(args: Args): unknown;
}

type Admission = boolean | Promise<boolean>;
type Carrier = { [PENDING]?: () => Promise<boolean>; [ADMISSION]?: Admission };

/** Before every guard, so that it protects them too. But a callback for the priority must wait for the guards. */
export function admitEarly(runtime: Runtime, shedding: Shedding, context: ExecutionContext): Admission {
  const { transport, priority } = shedding;
  const args: Args & Carrier = context.getArgs();
  if (typeof priority === 'number') return admit(runtime, shedding, args, priority);
  args[PENDING] = async () =>
    admit(runtime, shedding, args, await priority(transport.request(args), runtime.contextFor(context, transport)));
  return true;
}

/** After the app's guards, and before the limits that wait for those. */
export function admitLate(context: ExecutionContext): Admission {
  return (context.getArgs() as Carrier)[PENDING]?.() ?? true;
}

export function isShed(error: unknown): boolean {
  return error instanceof RateLimitException && error.decision.name === OVERLOAD.name && error.getStatus() === 503;
}

function admit(runtime: Runtime, shedding: Shedding, args: Args, priority: number): Admission {
  const admission = enterOnce(runtime, shedding, args, priority);
  if (admission === true) return true;
  return Promise.resolve(admission).then((isAdmitted) => isAdmitted || refuse(shedding, args));
}

/** Each call gets an exception of its own, because the app's filters may change it. */
async function refuse(shedding: Shedding, args: Args): Promise<never> {
  for (const request of [...shedding.chargedEarlier(args), limitedRequestAmong(args)]) {
    if (!request) continue;
    await request.reservation.cancel();
    request.writeHeaders();
  }
  const refusal = withoutStack(() => new RateLimitException(unavailable(OVERLOAD)));
  shedding.onShed(args);
  writeRetryAfter(shedding.transport.response(args), refusal);
  throw refusal;
}

function enterOnce(runtime: Runtime, shedding: Shedding, args: Args, priority: number): Admission {
  if (!shedding.transport.status?.isShared) return enter(runtime, shedding, args, priority);
  const response: Carrier | undefined = shedding.transport.response(args) as Carrier | undefined;
  // A subscription on a socket has none. The fields of a GraphQL operation share theirs, and are admitted together.
  return !response || (response[ADMISSION] ??= enter(runtime, shedding, args, priority));
}

function enter(runtime: Runtime, shedding: Shedding, args: Args, priority: number): Admission {
  const shedder = runtime.shedder!;
  const { transport, watch } = shedding;
  const ticket = shedder.enter(watch, priority);
  if (ticket.state === 'running') return follow(shedder, transport, args, ticket);
  if (ticket.state === 'ended') return false;
  const releaseInput = transport.input?.hold(args);
  const verdict = verdictOn(shedder, transport, args, ticket).finally(releaseInput);
  return verdict.then((isAdmitted) => isAdmitted && follow(shedder, transport, args, ticket));
}

/** Whether a request that waits is admitted. One whose client gives up is not. */
function verdictOn(shedder: Shedder, transport: Transport, args: Args, ticket: Ticket): Promise<boolean> {
  const arrivedAt = shedder.loop.now();
  return new Promise((resolve) => {
    const leave = (): void => {
      if (shedder.keepsWithoutClient(shedder.loop.now() - arrivedAt)) return;
      shedder.end(ticket, false);
      resolve(false);
    };
    const stopListening = transport.onLeave(args, leave);
    ticket.onVerdict = (isAdmitted) => {
      stopListening();
      resolve(isAdmitted);
    };
    if (transport.hasLeft(args)) leave();
  });
}

function follow(shedder: Shedder, transport: Transport, args: Args, ticket: Ticket): true {
  transport.status!.onOutcome(args, (status) => {
    if (status === undefined) shedder.loop.after(LATE_ANSWER_MS, () => shedder.end(ticket, false));
    // A rejected request did not do the work, and is quick however full the pool is.
    else shedder.end(ticket, status < 400 || status > 499);
  });
  return true;
}
