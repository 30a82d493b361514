import { Inject, Injectable, Logger } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { type RateLimitContext, RateLimitService } from '../index.js';
import { CallerScans } from './caller-scans.js';
import { messageOf } from './failure.js';
import { type Input, keyOf } from './input.js';
import { type DashboardChange, type DashboardSettings, SETTINGS } from './options.js';
import type { Changes } from './protocol.js';

type Output<Name extends keyof Changes> = Promise<Changes[Name]['output']>;

/** Makes an admin's changes, and tells the app of each. */
@Injectable()
export class DashboardChanges {
  private readonly logger = new Logger('RateLimit');

  constructor(
    @Inject(RateLimitService) private readonly limiter: RateLimitService,
    @Inject(CallerScans) private readonly scans: CallerScans,
    @Inject(SETTINGS) private readonly settings: DashboardSettings,
    @Inject(ModuleRef) private readonly app: ModuleRef,
  ) {}

  async block(input: Input, req: unknown): Output<'block'> {
    const name = input.text('name');
    const customer = input.customer();
    const duration = input.text('for');
    await this.limiter.block(name, keyOf(customer), duration);
    await this.report({ req, action: 'block', name, ...customer, for: duration });
    return {};
  }

  async unblock(input: Input, req: unknown): Output<'unblock'> {
    const name = input.text('name');
    const customer = input.customer();
    const found = await this.limiter.unblock(name, keyOf(customer));
    await this.report({ req, action: 'unblock', name, ...customer });
    return { found };
  }

  async reset(input: Input, req: unknown): Output<'reset'> {
    const name = input.text('name');
    const customer = input.customer();
    const found = await this.limiter.reset(name, keyOf(customer));
    await this.report({ req, action: 'reset', name, ...customer });
    return { found };
  }

  async resetAll(input: Input, req: unknown): Output<'resetAll'> {
    const name = input.text('name');
    const count = await this.limiter.resetAll(name);
    await this.report({ req, action: 'resetAll', name });
    return { count };
  }

  async override(input: Input, req: unknown): Output<'override'> {
    const name = input.text('name');
    const numbers = input.numbers();
    const customer = input.isForEveryone() ? undefined : input.customer();
    const terms = { for: input.optionalText('for'), note: input.optionalText('note') };
    await this.limiter.override(name, numbers, customer ? { ...terms, key: keyOf(customer) } : terms);
    await this.report({ req, action: 'override', name, ...customer, numbers, ...terms });
    return {};
  }

  async clearOverride(input: Input, req: unknown): Output<'clearOverride'> {
    const name = input.text('name');
    const keyDigest = input.optionalText('keyDigest');
    const setAt = input.date('setAt');
    const expiresAt = input.has('expiresAt') ? input.date('expiresAt') : undefined;
    // The audit log is told whose it really is, whatever the request says.
    const owner = this.limiter.overrides().find((each) => each.name === name && each.keyDigest === keyDigest);
    const found = await this.limiter.clearOverride({ name, keyDigest, setAt, expiresAt });
    if (found) await this.report({ req, action: 'clearOverride', name, key: owner?.key, id: owner?.id });
    return { found };
  }

  private async report(change: DashboardChange): Promise<void> {
    this.scans.outdate(change.name);
    const get: RateLimitContext['get'] = (token) => this.app.get(token, { strict: false });
    try {
      await this.settings.onChange?.(change, { get });
    } catch (error) {
      this.logger.error(`The dashboard's "onChange" failed after a ${change.action}: ${messageOf(error)}`);
    }
  }
}
