import type { Id } from '../core/id.js';

/** Finds the callers in a store. The methods reject with `Unreachable` in an outage. */
export interface Directory {
  /**
   * The ids that start with this limit's tag, so also its handlers' counts and its related ids. They come in pages,
   * and other work runs between two pages. An id may come twice.
   * @param caller Gives only this caller's ids.
   */
  scan(tag: string, caller?: string): AsyncIterable<Id[]>;

  /** For the ids of one limit with `showKeys`: each id's key as text, if the store has it. */
  keysOf(ids: readonly Id[]): Promise<(string | undefined)[]>;
}
