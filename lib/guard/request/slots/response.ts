// Keeps a request's slots taken from its first check until its response has ended. handler.ts covers the handler.
import { onRejection } from '../hooks/guard-results.js';
import type { RequestState } from '../request-state.js';
import type { Ending } from '../transport.js';

export function holdForResponse({ route, args, holds }: RequestState, ending: Ending): void {
  const { hasGuards, status } = route.transport;
  const releaseGuards = (): void => void holds.releaseGuards?.();
  const releaseGuardsOnAnswer = (sentStatus?: number): void => {
    if (sentStatus !== undefined) releaseGuards();
  };

  holds.releaseResponse = holds.add();
  if (hasGuards) {
    holds.releaseGuards = holds.add();
    // Without a status, nothing else would tell us that the handler will never start.
    if (!status) onRejection(args, releaseGuards);
  }

  ending.onEnd(args, (isAnswered) => {
    void holds.releaseResponse!();
    // If the handler has not started, the app's answer tells us that it never will.
    const isInGuards = holds.releaseGuards !== undefined;
    if (isAnswered) releaseGuards();
    else if (isInGuards) status?.onOutcome(args, releaseGuardsOnAnswer);
    holds.abandon();
  });
}
