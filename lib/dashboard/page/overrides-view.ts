import type { Limit, Override, Overview } from '../protocol.js';
import { askToClearOverride } from './actions.js';
import { customerLink, type LookUp } from './customer-link.js';
import { describeEnd, describeOverride } from './describe.js';
import { button, type Child, element, loading, note } from './dom.js';
import type { Fetched } from './feed.js';
import { formatNumber, formatTime } from './format.js';
import { listedSubject } from './subject.js';

export function overridesView({ value, error }: Fetched<Overview>, lookUp: LookUp): Child[] {
  if (!value) return [error ? note('They could not be loaded.') : loading('Loading…')];
  const { items, total } = value.overrides;
  if (total === 0) return [note('There are none. To give a customer one, look them up and choose “Change limit”.')];
  const limits = new Map(value.limits.map((limit) => [limit.name, limit]));
  return [
    element('ul', {}, ...items.map((override) => overrideRow(override, limits.get(override.name), lookUp))),
    total > items.length &&
      note(`These are the newest ${items.length} of ${formatNumber(total)}. Look up a customer to see theirs.`),
  ];
}

export function overrideKey({ name, keyDigest, setAt, expiresAt }: Override): string {
  return `override ${name} ${keyDigest} ${setAt} ${expiresAt}`;
}

function overrideRow(override: Override, limit: Limit | undefined, lookUp: LookUp): HTMLElement {
  const { name, id, key, setAt } = override;
  const rowKey = overrideKey(override);
  const owner = id === undefined ? element('b', {}, 'Everyone') : customerLink(listedSubject(id, key), rowKey, lookUp);
  return element(
    'li',
    { class: 'override' },
    element('div', {}, owner, element('small', {}, `in ${name}`)),
    element('div', {}, describeOverride(override, limit), element('small', {}, describeEnd(override))),
    element(
      'div',
      {},
      override.note && element('q', {}, override.note),
      element('small', {}, `set ${formatTime(setAt)}`),
    ),
    button(rowKey, {}, () => askToClearOverride(override), 'Remove'),
  );
}
