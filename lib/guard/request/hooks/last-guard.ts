// Nest has no hook for "after all guards", so we put a guard last among a handler's own.
import type { CanActivate } from '@nestjs/common';
import { detach, expectedRequestOf } from '../attachment.js';
import type { LimitedRequest } from '../limited-request.js';
import { holdUntilHandled } from '../slots/handler.js';

export const lastGuard: CanActivate = {
  canActivate(context) {
    const request = expectedRequestOf(context);
    if (!request?.route.checksAfterGuards) return true;

    const check = request.checkAfterGuards();
    // With slots, hooks/handler-hook.ts has yet to find the request.
    if (request.route.holdsSlots) return holdIfAdmitted(request, check);
    detach(request);
    return check;
  },
};

function holdIfAdmitted(request: LimitedRequest, check: boolean | Promise<boolean>): boolean | Promise<boolean> {
  if (typeof check !== 'boolean') return check.then((isAdmitted) => holdIfAdmitted(request, isAdmitted));
  if (check) holdUntilHandled(request);
  return check;
}
