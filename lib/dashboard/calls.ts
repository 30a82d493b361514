import { Inject, Injectable, NotFoundException } from '@nestjs/common';
import { DashboardChanges } from './changes.js';
import { Input } from './input.js';
import { type DashboardSettings, SETTINGS } from './options.js';
import type { Calls } from './protocol.js';
import { DashboardReads } from './reads.js';

const READS = ['overview', 'callers', 'inspect'] as const;
const CHANGES = ['block', 'unblock', 'reset', 'resetAll', 'override', 'clearOverride'] as const;

export const CALL_NAMES: readonly (keyof Calls)[] = [...READS, ...CHANGES];

/** Finds the method that answers a call of the page. */
@Injectable()
export class DashboardCalls {
  constructor(
    @Inject(DashboardReads) private readonly reads: DashboardReads,
    @Inject(DashboardChanges) private readonly changes: DashboardChanges,
    @Inject(SETTINGS) private readonly settings: DashboardSettings,
  ) {}

  answer(name: string | undefined, body: unknown, req: unknown): Promise<unknown> {
    const { normalizeKey } = this.settings;
    const read = READS.find((each) => each === name);
    if (read) return this.reads[read](new Input(body, normalizeKey));
    const change = CHANGES.find((each) => each === name);
    if (change) return this.changes[change](new Input(body, normalizeKey), req);
    throw new NotFoundException('The dashboard has no such call.');
  }
}
