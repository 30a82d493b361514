import type { Finding } from '../protocol.js';
import { askToClearOverride, askToOverride, askToReset, unblock } from './actions.js';
import { button, type Child, element, loading, note, problem } from './dom.js';
import type { Fetched } from './feed.js';
import { findingView } from './finding-view.js';
import { counted } from './format.js';
import { nameOf, type Subject } from './subject.js';
import { isInUse, isRefusing, type Verdict, verdictOn } from './verdict.js';

export function answerView(
  subject: Subject,
  { value: findings, error }: Fetched<Finding[]>,
  wasInUse: boolean,
): Child[] {
  // An old answer could be read to a customer as if it were true.
  if (error) return [problem(`Could not look up ${nameOf(subject)}. ${error}`)];
  if (!findings) return [loading(`Looking up ${nameOf(subject)}…`)];
  const inUse = findings.filter(isInUse).sort((a, b) => Number(isRefusing(b)) - Number(isRefusing(a)));
  const unused = findings.filter((finding) => !isInUse(finding));
  return [
    verdictView(subject, verdictOn(nameOf(subject), findings, Date.now(), wasInUse)),
    findingList(subject, inUse),
    unused.length > 0 &&
      element(
        'details',
        {},
        element('summary', { 'data-key': 'unused' }, `${counted(unused.length, 'limit')} with no recent use`),
        findingList(subject, unused),
      ),
  ];
}

function findingList(subject: Subject, findings: Finding[]): HTMLElement {
  return element('ul', { class: 'findings' }, ...findings.map((finding) => findingView(subject, finding)));
}

function verdictView(subject: Subject, verdict: Verdict): HTMLElement {
  return element(
    'div',
    { class: `verdict ${verdict.tone}` },
    element('div', {}, element('p', { class: 'sentence' }, verdict.sentence), ...verdict.cautions.map(note)),
    element('div', { class: 'actions' }, ...remedies(subject, verdict)),
  );
}

function remedies(subject: Subject, { finding, remedy }: Verdict): HTMLElement[] {
  if (!finding || !remedy) return [];
  const action = (label: string, style: string | undefined, act: () => unknown): HTMLElement =>
    button(`remedy ${label} ${finding.name} ${finding.id}`, { class: style }, act, label);
  if (remedy === 'override') return [action('Raise their limit', 'primary', () => askToOverride(subject, finding))];
  if (remedy === 'clearOverride') {
    return [action('Remove the custom limit', 'primary', () => askToClearOverride(finding.override!, subject))];
  }
  if (finding.hasRoom !== false) return [action('Unblock', 'primary', () => unblock(subject, finding))];
  return [
    action('Reset and unblock', 'primary', () => askToReset(subject, finding)),
    action('Unblock only', undefined, () => unblock(subject, finding)),
  ];
}
