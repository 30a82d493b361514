// Step 6: learns how a request has ended, and refunds what does not count.
import { HttpStatus } from '@nestjs/common';
import { warnOfMissedRejection } from '../callbacks/warnings.js';
import { onRejection } from '../hooks/guard-results.js';
import type { RequestState } from '../request-state.js';
import { listAppRefusal } from '../response/app-refusals.js';
import { holdForResponse } from '../slots/response.js';

/** Listens for as much of the request's end as its limits need. */
export function watchForEnd(request: RequestState): void {
  const { watchesStatus, holdsSlots, transport } = request.route;
  if (watchesStatus) watchStatus(request);
  if (holdsSlots && transport.ending) holdForResponse(request, transport.ending);
}

/** Where no response has the status, this hears only of a guard's rejection. hooks/interceptor.ts reports the rest. */
export function watchStatus(request: RequestState): void {
  const { transport, watchesGuards } = request.route;
  const report = (status: number): void => request.reportStatus(status);
  if (watchesGuards) onRejection(request.args, report);
  else transport.status?.onSend?.(request.args, report);
}

export function refundByStatus(request: RequestState, status: number | undefined): void {
  const { reservation } = request;
  reservation.count(status);
  if (status === HttpStatus.UNAUTHORIZED) request.answers.forEach(warnOfMissedRejection);

  // The headers were written before the refunds, and should show them.
  const hasRefunds = reservation.charges.some(({ isRefunded }) => isRefunded);
  if (!hasRefunds) return;
  const response = (request.child ?? request).writeHeaders();
  if (response) listAppRefusal(response, request.limiter);
}
