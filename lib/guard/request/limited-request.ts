import { RequestState } from './request-state.js';
import { isCheckedTwice } from './route/route.js';
import { isTakenBack, leave } from './steps/leave.js';
import { fail, refuse } from './steps/refuse.js';
import { reserveEarly } from './steps/reserve-early.js';
import { reserveForEvent } from './steps/reserve-for-event.js';
import { reserveRest } from './steps/reserve-rest.js';
import { refundByStatus, watchForEnd } from './steps/status.js';
import type { Step, Verdict } from './steps/verdict.js';

/**
 * One request's way past its limits. It goes through these steps once, from top to bottom:
 *
 * 1. `RateLimitGuard` finds the route, and makes this object.
 * 2. `checkBeforeGuards` reserves the limits that need nothing from the app's guards, and the deposits.
 * 3. The app's guards run.
 * 4. `checkAfterGuards` refunds the deposits, reserves the other limits, and waits if they allow it.
 * 5. `runStep` writes the headers, and Nest runs the handler.
 * 6. `reportStatus` refunds what does not count. slots/handler.ts frees the slots when the work has ended.
 *
 * A check gives what a guard gives Nest: true to go on, or false if the client has left. It throws a refusal.
 */
export class LimitedRequest extends RequestState {
  /** Step 2. */
  checkBeforeGuards(): boolean | Promise<boolean> {
    // Any step can be the last, so we prepare step 6 now.
    watchForEnd(this);

    // If nothing has to come after the app's guards, step 4 is done now, for all the limits.
    if (!isCheckedTwice(this.route)) {
      this.postponeLimits();
      return this.runStep(reserveRest);
    }
    return this.runStep(reserveEarly);
  }

  /** Step 4. hooks/last-guard.ts calls it. */
  checkAfterGuards(): boolean | Promise<boolean> {
    const { reservesAfterGuards, transport } = this.route;
    if (reservesAfterGuards) return this.runStep(transport.events ? reserveForEvent : reserveRest);
    return isTakenBack(this) ? leave(this) : true;
  }

  /** Runs step 2 or step 4, and acts on its verdict. */
  private async runStep(step: Step): Promise<boolean> {
    let verdict: Verdict;
    this.pauseInput();
    try {
      verdict = await step(this);
      // Step 5. We write them after step 2 as well, because a guard may reject the request.
      if (verdict === 'admitted') this.writeHeaders();
    } catch (error) {
      this.resumeInput();
      return fail(this, error);
    }
    this.resumeInput();

    if (verdict === 'admitted') return true;
    if (verdict === 'left') return leave(this);
    return refuse(this, verdict);
  }

  /** Step 6. */
  reportStatus(status?: number): void {
    refundByStatus(this, status);
  }
}
