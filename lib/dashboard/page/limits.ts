import type { Callers, Limit, Overview, Ranking } from '../protocol.js';
import { call } from './api.js';
import { callersView } from './callers-view.js';
import type { LookUp } from './customer-link.js';
import { byId, loading, note } from './dom.js';
import { Feed, type Fetched } from './feed.js';
import { limitHead, limitItem } from './limit-view.js';
import { TrafficPlot } from './plot.js';
import { render } from './render.js';
import { sum, trafficOf } from './traffic.js';

/** The list of limits, and the one that is chosen. */
export class Limits {
  private readonly plot = new TrafficPlot(byId('plot'));
  private chosen: Limit | undefined;
  private readonly callers = new Feed<Callers>((fetched) => {
    render(byId('callers'), ...callersView(this.chosen!, fetched, this.lookUp));
  });

  constructor(private readonly lookUp: LookUp) {}

  show({ value: overview, error }: Fetched<Overview>): void {
    const hasLimits = overview !== undefined && overview.limits.length > 0;
    byId('limits').hidden = !hasLimits;
    byId('limits-state').hidden = hasLimits;
    if (hasLimits) {
      const stillThere = overview.limits.find(({ name }) => name === this.chosen?.name);
      this.choose(overview, stillThere ?? mostRefusing(overview));
    } else if (overview) {
      render(byId('limits-state'), note('This app has no limits yet.'));
    } else {
      render(byId('limits-state'), error ? note('They could not be loaded.') : loading('Loading…'));
    }
  }

  private choose(overview: Overview, limit: Limit): void {
    const isNew = limit.name !== this.chosen?.name;
    this.chosen = limit;
    const items = overview.limits.map((each) =>
      limitItem(overview, each, each === limit, () => this.choose(overview, each)),
    );
    render(byId('limit-list'), ...items);
    render(byId('limit-head'), ...limitHead(limit, overview.trafficError));
    byId('plot').hidden = overview.trafficError !== undefined;
    this.plot.show(trafficOf(overview, limit.name));
    if (isNew) this.followCallers(limit.name);
  }

  /** Each server scans by itself, and the next request may reach one whose list is older. So we keep the newest. */
  private followCallers(name: string): void {
    let newest: Ranking | undefined;
    void this.callers.follow(async (signal) => {
      const { ranking, scanned } = await call('callers', { name }, signal);
      if (ranking && ranking.startedAt >= (newest?.startedAt ?? 0)) newest = ranking;
      return { ranking: newest, scanned };
    });
  }
}

function mostRefusing(overview: Overview): Limit {
  const refusedBy = ({ name }: Limit): number => sum(trafficOf(overview, name).refused);
  return overview.limits.reduce((most, limit) => (refusedBy(limit) > refusedBy(most) ? limit : most));
}
