import type { Loop } from './loop.js';

/** An overload has ended once nothing has been shed for this long. Sooner, and the log would flap. */
const QUIET_MS = 3000;

/** What is full: the CPU, or something that routes wait for, such as a database pool. */
export type OverloadCause = 'cpu' | 'dependency';

/** The process has begun to shed load, or would have. */
export interface OverloadEvent {
  type: 'overload';
  cause: OverloadCause;
  /** The routes that fill the dependency, heaviest first. It is empty for the CPU. */
  routes: string[];
  dryRun: boolean;
}

/** One request was shed. In a dry run, it came while there was no room for it. */
export interface ShedEvent {
  type: 'shed';
  cause: OverloadCause;
  route: string;
  priority: number;
  dryRun: boolean;
}

export interface OverloadEndEvent {
  type: 'overload-end';
  /** How many `shed` events there were. */
  shed: number;
  dryRun: boolean;
}

export type SheddingEvent = OverloadEvent | ShedEvent | OverloadEndEvent;

/** Reports each request that is shed, and the start and the end of the episode of overload around them. */
export class Episodes {
  private shed = 0;
  private lastShedAt = 0;

  constructor(
    private readonly loop: Loop,
    private readonly dryRun: boolean,
    private readonly report: (event: SheddingEvent) => void,
  ) {}

  get isUnderWay(): boolean {
    return this.shed > 0;
  }

  /** @param culprits Gives the routes for the event that starts an overload. */
  noteShed(route: string, priority: number, cause: OverloadCause, culprits: () => string[]): void {
    const { dryRun } = this;
    this.lastShedAt = this.loop.now();
    this.shed++;
    if (this.shed === 1) {
      const routes = cause === 'cpu' ? [] : culprits();
      this.report({ type: 'overload', cause, routes, dryRun });
      this.endWhenQuiet();
    }
    this.report({ type: 'shed', cause, route, priority, dryRun });
  }

  private endWhenQuiet(): void {
    const leftMs = this.lastShedAt + QUIET_MS - this.loop.now();
    if (leftMs > 0) return this.loop.after(Math.ceil(leftMs), () => this.endWhenQuiet());

    const { shed, dryRun } = this;
    this.shed = 0;
    this.report({ type: 'overload-end', shed, dryRun });
  }
}

/** The line for the log. */
export function describeOverload(event: OverloadEvent | OverloadEndEvent): string {
  if (event.type === 'overload-end') {
    return event.dryRun ? 'The overload is over.' : `The overload is over. Requests that were shed: ${event.shed}.`;
  }
  const cause = event.cause === 'cpu' ? 'the CPU is full' : `requests pile up in ${event.routes.join(', ')}`;
  const effect = event.dryRun ? 'This is a dry run, so nothing is shed.' : 'The lowest priorities get 503.';
  return `Overloaded: ${cause}. ${effect}`;
}
