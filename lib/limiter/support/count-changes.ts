import type { ParsedLimit } from '../../config/parse-limit.js';
import { type Id, IdMap, mainIdOf, relatedId } from '../../core/id.js';
import type { RateLimitKey } from '../../core/key.js';
import type { Operation, Outcome, Target } from '../../core/operation.js';
import { blockLeft } from '../../core/state.js';
import type { Outdated } from '../../store/outage/notices.js';
import { Unreachable } from '../../store/store.js';
import type { ChangeEvent } from '../events.js';
import type { Limiter } from '../limiter.js';
import { logOnce } from '../logger.js';
import type { CallReader } from '../call-reader.js';

/** What one limit keeps for one caller. */
interface Counts {
  readonly key: RateLimitKey;
  readonly ids: readonly Id[];
}

/** Blocks, unblocks and resets callers, and reports each change. The methods reject with `Unreachable` in an outage. */
export class CountChanges {
  constructor(
    private readonly limiter: Limiter,
    private readonly reader: CallReader,
  ) {}

  async block(limit: ParsedLimit, givenKey: RateLimitKey, blockMs: number): Promise<void> {
    this.reader.checkKnowsCounts(limit);
    const { key, ids } = this.knownCounts(limit, givenKey) ?? (await this.findCounts(limit, givenKey));
    if (blockMs === 0) return;

    await Promise.all(ids.map((id) => this.correct([{ type: 'block', ...this.targetOf(limit, id), blockMs }])));
    this.report(limit, key, { action: 'block', durationMs: blockMs });
  }

  /** Resolves to whether there was a block. */
  async unblock(limit: ParsedLimit, givenKey: RateLimitKey): Promise<boolean> {
    const { key, ids } = this.knownCounts(limit, givenKey) ?? (await this.findCounts(limit, givenKey));
    const outcomes = await Promise.all(
      ids.map((id) => this.correct([{ type: 'unblock', ...this.targetOf(limit, id) }])),
    );

    const changed = outcomes.some(hadBlock);
    if (changed) await this.tellOtherProcesses(limit, 'blocked');
    this.report(limit, key, { action: 'unblock', changed });
    return changed;
  }

  /** Resolves to whether there was anything to forget. */
  async reset(limit: ParsedLimit, givenKey: RateLimitKey): Promise<boolean> {
    const { key, ids } = this.knownCounts(limit, givenKey) ?? (await this.findCounts(limit, givenKey));

    const outcomes = await this.resetCounts(limit, ids);
    if (outcomes.some(hadBlock)) await this.tellOtherProcesses(limit, 'blocked');

    const changed = outcomes.some(hadAnything);
    this.report(limit, key, { action: 'reset', changed });
    return changed;
  }

  /** Resolves to the number of counts that had anything to forget. */
  async resetAll(limit: ParsedLimit): Promise<number> {
    const { engine, reporter } = this.limiter;
    await engine.open();

    let count = 0;
    let isComplete = false;
    try {
      for await (const page of engine.backend.directory.scan(limit.rule.tag)) {
        const outcomes = await this.resetCounts(limit, mainIdsOf(page));
        count += outcomes.filter(hadAnything).length;
      }
      isComplete = true;
    } finally {
      // What an outage has cut short has happened too, and belongs in an audit log.
      if (isComplete || count > 0) {
        await this.tellOtherProcesses(limit, 'all');
        reporter.reportChange({ action: 'resetAll', name: limit.rule.name, count });
      }
    }
    return count;
  }

  /** Undefined if we must ask the store. Otherwise a change is sent in the same tick, so that no later call overtakes it. */
  private knownCounts(limit: ParsedLimit, key: RateLimitKey): Counts | undefined {
    const isKnown = this.reader.knowsCounts(limit) && !this.reader.lacksShownKey(limit, key);
    return isKnown ? { key, ids: this.reader.countsOf(limit, key) } : undefined;
  }

  private async findCounts(limit: ParsedLimit, givenKey: RateLimitKey): Promise<Counts> {
    const key = await this.reader.withShownKey(limit, givenKey);
    return { key, ids: await this.reader.findCountsOf(limit, key) };
  }

  private resetCounts(limit: ParsedLimit, ids: readonly Id[]): Promise<Outcome[]> {
    return Promise.all(ids.map((id) => this.resetCount(this.targetOf(limit, id))));
  }

  private resetCount({ rule, id }: Target): Promise<Outcome> {
    return this.correct([
      { type: 'reset', rule, id, clearsHistory: true },
      { type: 'reset', rule, id: relatedId(id, 'counted') },
      { type: 'reset', rule, id: relatedId(id, 'departures') },
    ]);
  }

  /** These changes work without the caller's plan. */
  private targetOf(limit: ParsedLimit, id: Id): Target {
    return { rule: this.limiter.engine.overrides.apply(this.reader.ruleOf(limit), id), id };
  }

  /** Gives the outcome of the first operation. */
  private async correct(operations: Operation[]): Promise<Outcome> {
    const [outcome] = await this.limiter.engine.correct(operations);
    return outcome;
  }

  /** The change has been made, and this process remembers it. So it stands also if we cannot tell the others. */
  private async tellOtherProcesses({ rule }: ParsedLimit, outdated: Outdated): Promise<void> {
    const { backend } = this.limiter.engine;
    try {
      await backend.notices?.give(rule.tag, outdated, backend.now());
    } catch (error) {
      if (error instanceof Unreachable) return;
      const problem = 'If Redis loses data after this process has ended, another one may undo an unblock or a reset.';
      logOnce('warn', this, 'notice', `${problem} We tell them as we do for overrides. ${(error as Error).message}`);
    }
  }

  private report(limit: ParsedLimit, key: RateLimitKey, details: Omit<ChangeEvent, 'type' | 'name'>): void {
    const { callers, reporter } = this.limiter;
    // An app may reset a caller at each login, and an id takes time to make.
    if (!reporter.hasSubscribers) return;
    const { caller, shownKey } = this.reader.idOf(limit, key);
    reporter.reportChange({ ...details, name: limit.rule.name, id: callers.publicIdOf(caller, shownKey), key });
  }
}

function hadBlock({ stored, state }: Outcome): boolean {
  return blockLeft(stored, state.at) > 0;
}

function hadAnything({ changed, hadHistory }: Outcome): boolean {
  return changed || Boolean(hadHistory);
}

/** A caller may have only a related id left, such as a history of blocks. */
function mainIdsOf(page: readonly Id[]): Id[] {
  const unique = new IdMap<true>();
  for (const id of page) unique.set(mainIdOf(id), true);
  return [...unique.ids()];
}
