import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import type { Callers } from '../../core/callers.js';
import type { Id } from '../../core/id.js';
import type { Directory } from '../directory.js';
import type { MemoryStore } from './memory.store.js';

const PAGE_SIZE = 500;

/** Finds the callers in this process. */
export class MemoryDirectory implements Directory {
  constructor(
    private readonly memory: MemoryStore,
    private readonly callers: Callers,
  ) {}

  async *scan(tag: string, caller?: string): AsyncGenerator<Id[]> {
    let page: Id[] = [];
    for (const id of this.memory.idsUnder(tag)) {
      if (caller === undefined || id.caller === caller) page.push(id);
      if (page.length < PAGE_SIZE) continue;
      yield page;
      page = [];
      await nextTurnOfTheLoop();
    }
    yield page;
  }

  async keysOf(ids: readonly Id[]): Promise<(string | undefined)[]> {
    return ids.map(({ caller }) => this.callers.keyOf(caller));
  }
}
