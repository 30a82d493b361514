import type { Health, Overview } from '../protocol.js';
import { type Child, element } from './dom.js';
import type { Fetched } from './feed.js';

export function healthView({ value, error }: Fetched<Overview>): Child[] {
  if (error) return [light('refused', 'Not connected')];
  if (!value) return [];
  const { store, status, shedLoad, overload } = value.health;
  return [
    store === 'memory' && light('plain', 'Counted in memory'),
    store === 'redis' && (status === 'up' ? light('fine', 'Redis is up') : light('refused', 'Redis is down')),
    shedLoad && (overload ? light('refused', 'Overloaded') : light('fine', 'No overload')),
  ];
}

export function bannersView({ value, error }: Fetched<Overview>): Child[] {
  if (error) return [banner('This page is not up to date.', `${error} It keeps trying.`)];
  if (!value) return [];
  const { enabled, status, overload } = value.health;
  return [
    !enabled && banner('Rate limits are switched off in this app.', 'They refuse nobody.'),
    status === 'degraded' &&
      banner(
        'Redis, which keeps the counts, is down.',
        'Answers may be incomplete, and you cannot change anything until it is back.',
      ),
    overload && banner('The server is overloaded.', describeOverload(overload)),
  ];
}

function describeOverload({ cause, routes, dryRun }: NonNullable<Health['overload']>): string {
  const why = cause === 'cpu' ? 'Its processor is fully used.' : `Requests are piling up in ${routes.join(', ')}.`;
  return dryRun ? why : `${why} Any customer may get error 503 for now, whatever their limits say.`;
}

function light(tone: string, text: string): HTMLElement {
  return element('li', { class: `light ${tone}` }, text);
}

function banner(title: string, text: string): HTMLElement {
  return element('p', { class: 'banner' }, element('b', {}, title), ' ', text);
}
