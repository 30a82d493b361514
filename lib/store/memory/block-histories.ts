import type { BlockHistory } from '../../core/block-history.js';
import { type Id, IdMap, keptId } from '../../core/id.js';
import type { Outcome } from '../../core/operation.js';

const MAX_HISTORIES = 100_000;

/** The callers' histories of blocks. When there are too many, the half that has been quiet for longest is forgotten. */
export class BlockHistories {
  private current = new IdMap<BlockHistory>();
  private previous = new IdMap<BlockHistory>();

  get(id: Id): BlockHistory | undefined {
    return this.current.get(id) ?? this.previous.get(id);
  }

  save({ operation: { id }, history }: Outcome): void {
    if (!history) return;
    this.previous.delete(id);
    if (history.count === 0) return void this.current.delete(id);
    if (this.current.size >= MAX_HISTORIES / 2) {
      this.previous = this.current;
      this.current = new IdMap();
    }
    this.current.set(keptId(id), history);
  }
}
