import type { Operation, Outcome } from '../../core/operation.js';
import type { OnFailure } from '../remote-store.js';

/** One list of operations that a caller waits for. */
export interface Job {
  readonly operations: readonly Operation[];
  /** Jobs with the same group may share a script call. */
  readonly group: unknown;
  /** The time of the manual clock when the job was added, if the app has such a clock. */
  readonly manualTime: number | undefined;
  /** When the job was added, on the clock of the batcher's watchdog. */
  readonly addedAt: number;
  readonly resolve: (outcomes: Outcome[] | Promise<Outcome[]>) => void;
  readonly onFailure: OnFailure;
}

/** The jobs that have not been sent yet, first in, first out. */
export class JobQueue {
  /** How many operations the jobs have in all. */
  operationCount = 0;
  private jobs: Job[] = [];
  /** The jobs before this index have left. To shift a long array for every batch would take quadratic time. */
  private head = 0;

  get oldest(): Job | undefined {
    return this.jobs[this.head];
  }

  push(job: Job): void {
    this.jobs.push(job);
    this.operationCount += job.operations.length;
  }

  /** Removes the oldest job, and as many of the following as fit in `maxOperations`. The queue must not be empty. */
  takeBatch(maxOperations: number): Job[] {
    const { jobs, head } = this;
    const first = jobs[head];
    let size = first.operations.length;
    let end = head + 1;
    while (end < jobs.length) {
      const { operations, manualTime } = jobs[end];
      // A script call has one time for all its operations.
      if (manualTime !== first.manualTime || size + operations.length > maxOperations) break;
      size += operations.length;
      end++;
    }

    this.operationCount -= size;
    this.head = end;
    const isMostlyUnused = end * 2 >= jobs.length;
    if (isMostlyUnused) {
      this.jobs = jobs.slice(end);
      this.head = 0;
    }
    return jobs.slice(head, end);
  }

  takeAll(): Job[] {
    const all = this.jobs.slice(this.head);
    this.jobs = [];
    this.head = 0;
    this.operationCount = 0;
    return all;
  }
}
