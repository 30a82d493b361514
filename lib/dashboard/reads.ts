import { isIP } from 'node:net';
import { Inject, Injectable } from '@nestjs/common';
import { type RateLimitOverride, RateLimitService } from '../index.js';
import { CallerScans } from './caller-scans.js';
import { explainFailure } from './failure.js';
import { type Input, keyOf } from './input.js';
import type { Callers, Excerpt, Finding, Limit, Override, Overview } from './protocol.js';
import { toFinding, toHealth, toLimit, toOverride, toTraffic } from './views.js';

/** There can be 10,000. The search finds a customer's own. */
const OVERRIDES_SHOWN = 50;

/** Answers the page's questions. */
@Injectable()
export class DashboardReads {
  constructor(
    @Inject(RateLimitService) private readonly limiter: RateLimitService,
    @Inject(CallerScans) private readonly scans: CallerScans,
  ) {}

  async overview(): Promise<Overview> {
    const limits = this.limits();
    // First, because it may be the call that finds Redis down.
    const traffic = await this.traffic(limits);
    const health = toHealth(this.limiter.health());
    return { health, limits: [...limits.values()], ...traffic, overrides: this.overrides() };
  }

  async callers(input: Input): Promise<Callers> {
    const name = input.text('name');
    if (!this.limits().has(name)) throw new TypeError(`No limit is named "${name}".`);
    return this.scans.view(name);
  }

  async inspect(input: Input): Promise<Finding[]> {
    const customer = input.customer();
    const limits = this.limits();
    const inspections = await this.limiter.inspect(keyOf(customer));
    const findings = inspections
      .filter((each) => isOfShownLimit(each, limits))
      .map((inspection) => toFinding(inspection, limits.get(inspection.name)!));
    const mayBeAddress = customer.key === undefined || isIP(customer.key) !== 0;
    // To block an account's name in a limit that counts addresses would seem to work, and do nothing.
    return findings.filter((finding) => mayBeAddress || finding.limit.countsBy === 'key' || hasNews(finding));
  }

  /** A dry run is left out if an enforced limit has its name, because every call by that name means the enforced one. */
  private limits(): Map<string, Limit> {
    const byName = new Map<string, Limit>();
    for (const limit of this.limiter.limits()) {
      if (!limit.dryRun || !byName.has(limit.name)) byName.set(limit.name, toLimit(limit));
    }
    return byName;
  }

  /** The rest of the overview is of use without it, most of all in an outage. */
  private async traffic(limits: Map<string, Limit>): Promise<Pick<Overview, 'traffic' | 'trafficError'>> {
    try {
      const stats = await this.limiter.stats();
      return { traffic: stats.filter((each) => isOfShownLimit(each, limits)).map(toTraffic) };
    } catch (error) {
      return { traffic: [], trafficError: explainFailure(error).message };
    }
  }

  private overrides(): Excerpt<Override> {
    const all = this.limiter.overrides().sort(forEveryoneThenNewest);
    return { items: all.slice(0, OVERRIDES_SHOWN).map(toOverride), total: all.length };
  }
}

function hasNews({ used, allowed }: Finding): boolean {
  return used > 0 || allowed === false;
}

/** A dry run and a real limit can share a name, and the page shows only one of them. */
function isOfShownLimit({ name, dryRun }: Pick<Limit, 'name' | 'dryRun'>, limits: Map<string, Limit>): boolean {
  return limits.get(name)?.dryRun === dryRun;
}

function forEveryoneThenNewest(a: RateLimitOverride, b: RateLimitOverride): number {
  const byAudience = Number(a.keyDigest !== undefined) - Number(b.keyDigest !== undefined);
  return byAudience || b.setAt.getTime() - a.setAt.getTime();
}
