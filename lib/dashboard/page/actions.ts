// What support can change. Only an unblock does not ask first: it loses nothing, and a block undoes it.
import type { Finding, Limit, Override } from '../protocol.js';
import { call, messageOf } from './api.js';
import { capitalized, describeEnd, describeLimit, quoted } from './describe.js';
import { ask } from './dialog.js';
import { refreshAll } from './feed.js';
import { choice, DURATIONS, field } from './fields.js';
import { counted, formatNumber } from './format.js';
import { overrideForm } from './override-form.js';
import { listedSubject, nameOf, type Subject } from './subject.js';
import { lastingScales } from './suggestion.js';
import { toast } from './toast.js';

export async function unblock(subject: Subject, { name }: Finding): Promise<void> {
  try {
    const { found } = await call('unblock', { name, ...subject.customer });
    toast(found ? `Unblocked ${nameOf(subject)} in ${quoted(name)}.` : 'The block had already ended.');
  } catch (error) {
    toast(messageOf(error), 'refused');
  }
  await refreshAll();
}

export function askToBlock(subject: Subject, { name }: Finding): void {
  const duration = choice(DURATIONS, '1h');
  ask({
    title: `Block ${nameOf(subject)}?`,
    text: `Every request of theirs that ${quoted(name)} covers will be refused. You can unblock them at any time.`,
    fields: [field('For how long', duration)],
    action: 'Block',
    isDangerous: true,
    async perform() {
      await call('block', { name, ...subject.customer, for: duration.value });
      return `Blocked ${nameOf(subject)} in ${quoted(name)}.`;
    },
  });
}

export function askToReset(subject: Subject, { name, limit }: Finding): void {
  const billing = limit.kind === 'quota' ? ' If you bill by this count, change their limit instead.' : '';
  ask({
    title: `Reset the use of ${nameOf(subject)}?`,
    text: `Their count in ${quoted(name)} goes back to 0, and any block ends. This cannot be undone.${billing}`,
    action: 'Reset use',
    isDangerous: true,
    async perform() {
      const { found } = await call('reset', { name, ...subject.customer });
      return found ? `Reset ${nameOf(subject)} in ${quoted(name)}.` : 'There was nothing left to reset.';
    },
  });
}

export function askToResetAll({ name }: Limit): void {
  ask({
    title: `Reset everyone in ${quoted(name)}?`,
    text: "Every customer's count in this limit goes back to 0, and every block in it ends. This cannot be undone.",
    action: 'Reset everyone',
    isDangerous: true,
    async perform() {
      const { count } = await call('resetAll', { name });
      return `Reset ${counted(count, 'count')} in ${quoted(name)}.`;
    },
  });
}

export function askToOverride(subject: Subject, finding: Finding): void {
  const { name, limit, overrides } = finding;
  const form = overrideForm(limit, finding);
  const sentences = [
    usualNumbers(limit),
    'What they have used so far still counts.',
    overrides.some(({ id }) => id !== undefined) && 'This takes the place of their custom limit.',
    ...lastingScales(finding).map(warnOfScale),
  ];
  ask({
    title: `Change the limit for ${nameOf(subject)}`,
    text: sentences.filter(Boolean).join(' '),
    fields: form.fields,
    action: 'Save',
    async perform() {
      await call('override', { name, ...subject.customer, ...form.read() });
      return `${capitalized(nameOf(subject))} now has a custom limit in ${quoted(name)}.`;
    },
  });
}

export function askToOverrideAll(limit: Limit): void {
  const form = overrideForm(limit);
  ask({
    title: 'Change the limit for everyone',
    text: `${usualNumbers(limit)} This changes it for every customer, in place of any earlier change for everyone.`,
    fields: form.fields,
    action: 'Save for everyone',
    isDangerous: true,
    async perform() {
      await call('override', { name: limit.name, everyone: true, ...form.read() });
      return `Everyone now has a custom limit in ${quoted(limit.name)}.`;
    },
  });
}

/** @param owner The customer, if support has typed a key that the override does not show. */
export function askToClearOverride(override: Override, owner?: Subject): void {
  const whose = override.id === undefined ? 'everyone' : nameOf(owner ?? listedSubject(override.id, override.key));
  ask({
    title: `Remove the custom limit for ${whose}?`,
    text: `It stops applying in ${quoted(override.name)}, and its note is deleted. Other custom limits stay.`,
    action: 'Remove',
    isDangerous: true,
    async perform() {
      const { found } = await call('clearOverride', override);
      return found ? 'Removed the custom limit.' : 'That custom limit had already ended or been replaced.';
    },
  });
}

function usualNumbers(limit: Limit): string {
  return `${quoted(limit.name)} usually allows ${describeLimit(limit)}${limit.hasPlan ? ', or what the plan says' : ''}.`;
}

function warnOfScale(override: Override): string {
  const share = `${formatNumber(override.scale! * 100)}% of what you choose here`;
  return override.id === undefined
    ? `A custom limit for everyone gives them ${share}, ${describeEnd(override)}.`
    : `But if this one has an end, their earlier percentage stays, and gives them ${share}.`;
}
