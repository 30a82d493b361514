import type { Loop } from './loop.js';

/** An overload has ended once nothing has been shed for this long. Sooner, and the log would flap. */
const QUIET_MS = 3000;

/** The process has begun to shed load, or would have. */
export interface OverloadEvent {
  type: 'overload';
  /** What is full: the CPU, or something that `routes` wait for, such as a database pool. */
  cause: 'cpu' | 'dependency';
  routes: string[];
  dryRun: boolean;
}

export interface OverloadEndEvent {
  type: 'overload-end';
  /** How many requests were shed. In a dry run, how many came while it lasted. */
  shed: number;
  dryRun: boolean;
}

/** Turns the single requests that are shed into one event at the start of an overload, and one at its end. */
export class Episodes {
  private shed = 0;
  private lastShedAt = 0;

  constructor(
    private readonly loop: Loop,
    private readonly dryRun: boolean,
    private readonly report: (event: OverloadEvent | OverloadEndEvent) => void,
  ) {}

  /** @param fullRoutes Empty if it was shed for the CPU. */
  noteShed(now: number, fullRoutes: Iterable<{ name: string }>): void {
    this.lastShedAt = now;
    if (this.shed++ > 0) return;
    const routes = [...fullRoutes].map(({ name }) => name);
    this.report({ type: 'overload', cause: routes.length > 0 ? 'dependency' : 'cpu', routes, dryRun: this.dryRun });
    this.endWhenQuiet();
  }

  private endWhenQuiet(): void {
    const leftMs = this.lastShedAt + QUIET_MS - this.loop.now();
    if (leftMs > 0) return this.loop.after(Math.ceil(leftMs), () => this.endWhenQuiet());
    const { shed, dryRun } = this;
    this.shed = 0;
    this.report({ type: 'overload-end', shed, dryRun });
  }
}

export function describeOverload(event: OverloadEvent | OverloadEndEvent): string {
  if (event.type === 'overload-end') {
    return event.dryRun ? 'The overload is over.' : `The overload is over. Requests that were shed: ${event.shed}.`;
  }
  const cause = event.cause === 'cpu' ? 'the CPU is full' : `requests pile up in ${event.routes.join(', ')}`;
  return `Overloaded: ${cause}. ${event.dryRun ? 'This is a dry run, so nothing is shed.' : 'The lowest priorities get 503.'}`;
}
