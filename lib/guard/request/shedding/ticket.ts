// Gets a request's ticket from the load shedder, and tells the shedder when the request has ended.
import type { RouteWatch, Ticket } from '../../../overload/route-watch.js';
import type { Shedder } from '../../../overload/shedder.js';
import type { Args } from '../../nest.js';
import type { Transport } from '../transport.js';

/** A handler whose client has left may never answer. Until then, it may still hold a place in a pool. */
const LATE_ANSWER_MS = 5000;
const ADMISSION = Symbol.for('nestjs-buckets:admission');
const TICKET = Symbol.for('nestjs-buckets:ticket');

/** A response, on which we leave what later steps need. */
type Carrier = { [ADMISSION]?: Admission; [TICKET]?: Ticket } | undefined;

/** Whether a request may start. It is a promise if the request has to wait. */
export type Admission = boolean | Promise<boolean>;

/** What the shedder needs to know of one handler. */
export interface Entrance {
  readonly transport: Transport;
  readonly watch: RouteWatch;
}

/** The fields of a GraphQL operation share a response, and are admitted together. */
export function enterOnce(shedder: Shedder, entrance: Entrance, args: Args, priority: number): Admission {
  const { transport } = entrance;
  if (!transport.status?.isShared) return enter(shedder, entrance, args, priority);

  const response = transport.response(args) as Carrier;
  // A subscription on a socket has no response.
  if (!response) return true;
  response[ADMISSION] ??= enter(shedder, entrance, args, priority);
  return response[ADMISSION];
}

/** See `Shedder.pause`. Gives the function to call if the request gets its turn. */
export function pauseTicket(shedder: Shedder, transport: Transport, args: Args): (() => void) | undefined {
  const ticket = (transport.response(args) as Carrier)?.[TICKET];
  if (!ticket) return undefined;
  shedder.pause(ticket);
  return () => shedder.resume(ticket);
}

function enter(shedder: Shedder, { transport, watch }: Entrance, args: Args, priority: number): Admission {
  const ticket = shedder.enter(watch, priority);
  if (ticket.state === 'ended') return false;
  if (ticket.state === 'running') {
    endWithResponse(shedder, transport, args, ticket);
    return true;
  }

  const resumeInput = transport.input?.pause(args);
  return waitInBacklog(shedder, transport, args, ticket).then((isAdmitted) => {
    resumeInput?.();
    if (isAdmitted) endWithResponse(shedder, transport, args, ticket);
    return isAdmitted;
  });
}

/** Resolves to whether the request is admitted. One whose client gives up is not. */
function waitInBacklog(shedder: Shedder, transport: Transport, args: Args, ticket: Ticket): Promise<boolean> {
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

function endWithResponse(shedder: Shedder, transport: Transport, args: Args, ticket: Ticket): void {
  const response = transport.response(args) as Carrier;
  if (response) response[TICKET] = ticket;
  transport.status!.onOutcome(args, (status) => {
    if (status === undefined) shedder.loop.after(LATE_ANSWER_MS, () => shedder.end(ticket, false));
    // A rejected request did not do the work, and is quick however full the pool is.
    else shedder.end(ticket, !isClientError(status));
  });
}

function isClientError(status: number): boolean {
  return status >= 400 && status < 500;
}
