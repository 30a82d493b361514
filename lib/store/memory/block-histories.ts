import type { BlockHistory } from '../../core/block-history.js';
import type { Id } from '../../core/id.js';
import type { Outcome } from '../../core/operation.js';
import { RecentValues } from './recent-values.js';

const MAX_HISTORIES = 100_000;

/** The callers' histories of blocks. */
export class BlockHistories {
  private readonly histories = new RecentValues<BlockHistory>(MAX_HISTORIES);

  get(id: Id): BlockHistory | undefined {
    return this.histories.get(id);
  }

  ids(): Iterable<Id> {
    return this.histories.ids();
  }

  save({ operation, history }: Outcome): void {
    if (!history) return;
    if (history.count === 0) this.histories.delete(operation.id);
    else this.histories.set(operation.id, history);
  }
}
