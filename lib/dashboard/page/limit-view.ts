import type { Limit, Overview } from '../protocol.js';
import { askToOverrideAll, askToResetAll } from './actions.js';
import { describeLimitInFull } from './describe.js';
import { button, type Child, element, note } from './dom.js';
import { formatNumber } from './format.js';
import { sparkline } from './sparkline.js';
import { sum, trafficOf } from './traffic.js';

/** One entry of the list of limits. */
export function limitItem(overview: Overview, limit: Limit, isChosen: boolean, choose: () => void): HTMLElement {
  const traffic = trafficOf(overview, limit.name);
  const summary = overview.trafficError ? undefined : summaryOf(limit, sum(traffic.admitted), sum(traffic.refused));
  const label = element('span', {}, element('b', {}, limit.name), summary);
  const attributes = { 'aria-current': isChosen && 'true' };
  return element('li', {}, button(`limit ${limit.name}`, attributes, choose, label, summary && sparkline(traffic)));
}

function summaryOf({ dryRun }: Limit, admitted: number, refused: number): HTMLElement {
  if (refused === 0) return element('small', {}, admitted === 0 ? 'No requests' : `${formatNumber(admitted)} allowed`);
  if (dryRun) return element('small', {}, `Would refuse ${formatNumber(refused)}`);
  return element('small', { class: 'refused' }, `${formatNumber(refused)} refused`);
}

/** What stands above the plot of the chosen limit. */
export function limitHead(limit: Limit, trafficError: string | undefined): Child[] {
  return [
    element('div', {}, element('h3', {}, limit.name), note(describeLimitInFull(limit))),
    element(
      'div',
      { class: 'actions' },
      button(`override all ${limit.name}`, {}, () => askToOverrideAll(limit), 'Change for everyone'),
      button(`reset all ${limit.name}`, {}, () => askToResetAll(limit), 'Reset everyone'),
    ),
    trafficError && note(`Could not load the traffic. ${trafficError}`),
  ];
}
