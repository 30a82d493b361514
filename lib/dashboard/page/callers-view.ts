import type { Callers, Count, Excerpt, Limit } from '../protocol.js';
import { customerLink, type LookUp } from './customer-link.js';
import { type Child, element, loading, note } from './dom.js';
import type { Fetched } from './feed.js';
import { formatEndTime, formatNumber, formatSpan } from './format.js';
import { listedSubject } from './subject.js';
import { usageBar, usageText } from './usage.js';

/** The age of a younger list is not worth a sentence. */
const FRESH_MS = 10_000;

export function callersView(limit: Limit, { value, error }: Fetched<Callers>, lookUp: LookUp): Child[] {
  if (error) return [note(`Could not list the customers. ${error}`)];
  if (!value?.ranking) {
    const progress = value?.scanned ? ` ${formatNumber(value.scanned)} so far.` : '';
    return [loading(`Going through the customers…${progress}`)];
  }
  const { busiest, blocked, ageMs } = value.ranking;
  const row = (list: string, count: Count, ...facts: Child[]): HTMLElement => {
    const link = customerLink(listedSubject(count.id, count.key), `${list} ${count.handler}`, lookUp);
    return element('li', {}, element('div', {}, link, count.handler && element('small', {}, count.handler)), ...facts);
  };
  const busyRow = (count: Count): HTMLElement =>
    row('busiest', count, usageBar(count), element('span', {}, usageText(count)));
  const blockedRow = (count: Count): HTMLElement =>
    row('blocked', count, element('span', {}, `until ${formatEndTime(count.blockedMs - ageMs)}`));
  return [
    element(
      'div',
      { class: 'rankings' },
      rankingView('Busiest now', busiest, busyRow, 'Nobody has any use right now.'),
      rankingView('Blocked now', blocked, blockedRow, 'Nobody is blocked.'),
    ),
    ageMs > FRESH_MS && note(`These lists are from ${formatSpan(ageMs)} ago. The search is always up to date.`),
    !limit.showKeys &&
      busiest.total + blocked.total > 0 &&
      note('This limit does not store who its customers are, but the search still finds them.'),
  ];
}

function rankingView(
  title: string,
  { items, total }: Excerpt<Count>,
  rowOf: (count: Count) => HTMLElement,
  whenEmpty: string,
): HTMLElement {
  const size = total > items.length ? `${items.length} of ${formatNumber(total)}` : formatNumber(total);
  return element(
    'section',
    { 'aria-label': title },
    element('h4', {}, title, ' ', total > 0 && element('small', {}, size)),
    total === 0 ? note(whenEmpty) : element('ol', {}, ...items.map(rowOf)),
  );
}
