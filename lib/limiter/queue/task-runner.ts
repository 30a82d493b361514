import { setImmediate as nextLoopIteration } from 'node:timers/promises';

/** A task and what follows from it take some tens of microseconds. */
const TASKS_PER_ITERATION = 1000;

export type Task = () => void;

/** Runs the queue's work as small tasks, and only so many in one iteration of the event loop. So the loop never stalls. */
export class TaskRunner {
  private readonly due = new Set<Task>();
  private runInThisIteration = 0;
  private endOfIteration: Promise<void> | undefined;
  private isRunning = false;

  /**
   * Runs the task in a microtask at the earliest, so that calls that are made together are first put in order.
   * A task that is due already is not added again.
   */
  add(task: Task): void {
    this.due.add(task);
    if (this.isRunning) return;
    this.isRunning = true;
    void Promise.resolve().then(() => this.runAllDue());
  }

  runNowIfPossible(task: Task): void {
    if (this.isIterationFull) this.add(task);
    else this.run(task);
  }

  private get isIterationFull(): boolean {
    return this.runInThisIteration >= TASKS_PER_ITERATION;
  }

  private async runAllDue(): Promise<void> {
    // A loop over a Set also gets what is added meanwhile.
    for (const task of this.due) {
      while (this.isIterationFull) await this.endOfIteration;
      this.due.delete(task);
      this.run(task);
    }
    this.isRunning = false;
  }

  private run(task: Task): void {
    this.endOfIteration ??= nextLoopIteration().then(() => {
      this.runInThisIteration = 0;
      this.endOfIteration = undefined;
    });
    this.runInThisIteration++;
    task();
  }
}
