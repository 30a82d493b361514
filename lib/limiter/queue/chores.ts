import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';

/** A chore and what follows from it take some tens of microseconds. */
const CHORES_PER_TURN = 1000;

type Chore = () => void;

/** Does the queue's work in small steps. However many calls wait, the event loop goes on turning. */
export class Chores {
  private readonly due = new Set<Chore>();
  private doneInThisTurn = 0;
  private endOfTurn: Promise<void> | undefined;
  private isWorking = false;

  get isIdle(): boolean {
    return !this.isWorking;
  }

  /** Does it in a microtask at the earliest, so that calls that are made together are first put in order. */
  add(chore: Chore): void {
    this.due.add(chore);
    if (this.isWorking) return;
    this.isWorking = true;
    void Promise.resolve().then(() => this.work());
  }

  /** Does it at once, unless this turn of the loop has had enough. */
  run(chore: Chore): void {
    if (this.doneInThisTurn < CHORES_PER_TURN) this.perform(chore);
    else this.add(chore);
  }

  private async work(): Promise<void> {
    for (const chore of this.due) {
      while (this.doneInThisTurn >= CHORES_PER_TURN) await this.endOfTurn;
      this.due.delete(chore);
      this.perform(chore);
    }
    this.isWorking = false;
  }

  private perform(chore: Chore): void {
    this.endOfTurn ??= nextTurnOfTheLoop().then(() => {
      this.doneInThisTurn = 0;
      this.endOfTurn = undefined;
    });
    this.doneInThisTurn++;
    chore();
  }
}
