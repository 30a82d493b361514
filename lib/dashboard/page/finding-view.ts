// One limit of the customer whom support has looked up.
import type { Finding, Override } from '../protocol.js';
import { askToBlock, askToClearOverride, askToOverride, askToReset, unblock } from './actions.js';
import { describeEnd, describeLimit, describeOverride } from './describe.js';
import { button, type Child, element } from './dom.js';
import { formatEndTime } from './format.js';
import { overrideKey } from './overrides-view.js';
import type { Subject } from './subject.js';
import { usageBar, usageText } from './usage.js';

export function findingView(subject: Subject, finding: Finding): HTMLElement {
  const { name, handler, limit } = finding;
  const usual = limit.hasPlan ? 'Depends on the plan' : describeLimit(limit);
  return element(
    'li',
    { class: 'finding' },
    element(
      'div',
      {},
      element('h3', {}, name, ' ', stateOf(finding)),
      element('small', {}, handler ? `${usual}, on ${handler}` : usual),
    ),
    element('div', { class: 'usage' }, element('span', {}, usageText(finding)), usageBar(finding)),
    element('div', { class: 'actions' }, ...actionsOf(subject, finding)),
    ...finding.overrides.map((override) => overrideLine(subject, finding, override)),
  );
}

function stateOf({ limit, allowed, blockedMs }: Finding): Child {
  if (limit.dryRun) return badge('unsure', allowed === false ? 'On trial: would refuse' : 'On trial');
  if (allowed !== false) return undefined;
  return badge('refused', blockedMs > 0 ? `Blocked until ${formatEndTime(blockedMs)}` : 'Refusing');
}

function badge(tone: string, text: string): HTMLElement {
  return element('span', { class: `badge ${tone}` }, text);
}

function actionsOf(subject: Subject, finding: Finding): Child[] {
  const { name, handler, id, blockedMs, used } = finding;
  const action = (label: string, act: (subject: Subject, finding: Finding) => unknown): HTMLElement =>
    button(
      `${label} ${name} ${handler} ${id}`,
      { 'aria-label': `${label}: ${name}` },
      () => act(subject, finding),
      label,
    );
  return [
    (used > 0 || blockedMs > 0) && action('Reset use', askToReset),
    action('Change limit', askToOverride),
    blockedMs > 0 ? action('Unblock', unblock) : action('Block', askToBlock),
  ];
}

function overrideLine(subject: Subject, { limit, handler }: Finding, override: Override): HTMLElement {
  const title = override.id === undefined ? 'Custom limit for everyone: ' : 'Custom limit: ';
  const remove = (): void => askToClearOverride(override, subject);
  return element(
    'p',
    { class: 'override-line' },
    element(
      'span',
      {},
      element('b', {}, title),
      `${describeOverride(override, limit)}, ${describeEnd(override)}. `,
      override.note && element('q', {}, override.note),
    ),
    button(`${overrideKey(override)} ${handler}`, { class: 'link' }, remove, 'Remove'),
  );
}
