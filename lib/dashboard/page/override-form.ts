import type { Finding, Limit, Numbers } from '../protocol.js';
import { element } from './dom.js';
import { choice, DURATIONS, field, numberInput } from './fields.js';
import { formatPeriod } from './format.js';
import { type Suggestion, suggestionFor } from './suggestion.js';

export interface OverrideForm {
  fields: HTMLElement[];
  read(): { numbers: Numbers; for?: string; note?: string };
}

/** One way to say what is allowed. */
interface Mode {
  label: string;
  fields: HTMLElement[];
  read(): Numbers;
}

const CAPACITY_LABELS = {
  token: 'At once',
  leaky: 'At once',
  window: 'In any',
  quota: 'Each',
  concurrency: 'Running at the same time',
};

/** @param finding The customer's, unless it is for everyone. */
export function overrideForm(limit: Limit, finding?: Finding): OverrideForm {
  const suggestion = finding ? suggestionFor(finding) : suggestionForEveryone(limit);
  // A percentage leaves a soft quota as it is.
  const isSoft = finding?.soft ?? (limit.soft && !limit.hasPlan);
  const modes: Record<string, Mode> = {
    numbers: numbersMode(limit, suggestion),
    ...(!isSoft && { percent: percentMode(suggestion) }),
    unlimited: { label: 'Everything, with no limit', fields: [], read: () => ({ capacity: Infinity }) },
    nothing: { label: 'Nothing at all', fields: [], read: () => ({ capacity: 0 }) },
  };
  const labels = Object.fromEntries(Object.entries(modes).map(([name, { label }]) => [name, label]));
  const mode = choice(labels, suggestion.mode);
  const modeFields = element('div', { class: 'field-row' }, ...modes[mode.value].fields);
  mode.onchange = () => modeFields.replaceChildren(...modes[mode.value].fields);
  const duration = choice({ ...DURATIONS, '': 'Until it is removed' }, finding ? '1d' : '1h');
  const note = element('input', { maxlength: '500', autocomplete: 'off', placeholder: 'Such as a ticket number' });
  return {
    fields: [field('Allow', mode), modeFields, field('For how long', duration), field('Note (optional)', note)],
    read: () => ({
      numbers: modes[mode.value].read(),
      for: duration.value || undefined,
      note: note.value.trim() || undefined,
    }),
  };
}

function numbersMode(limit: Limit, suggestion: Suggestion): Mode {
  const label = 'A number that I choose';
  const { per } = suggestion;
  const capacity = numberInput(suggestion.capacity);
  if (limit.rate === undefined) {
    // The period is left as it is, so a customer keeps their billing date. A plan may have another than the limit's.
    const period = limit.hasPlan ? 'period' : per && formatPeriod(per);
    const title = per ? `${CAPACITY_LABELS[limit.kind]} ${period}` : CAPACITY_LABELS[limit.kind];
    return { label, fields: [field(title, capacity)], read: () => ({ capacity: capacity.valueAsNumber }) };
  }
  const rate = numberInput(suggestion.rate);
  return {
    label,
    fields: [field(CAPACITY_LABELS[limit.kind], capacity), field(`Then, every ${formatPeriod(per!)}`, rate)],
    read: () => ({ capacity: capacity.valueAsNumber, rate: rate.valueAsNumber, per }),
  };
}

/** One number for everyone would flatten the customers' plans. */
function suggestionForEveryone({ capacity, rate, per, soft }: Limit): Suggestion {
  return { mode: soft ? 'numbers' : 'percent', percent: 200, capacity, rate, per };
}

function percentMode(suggestion: Suggestion): Mode {
  const percent = numberInput(suggestion.percent);
  return {
    label: 'A percentage of the usual limit',
    fields: [field('Percent (200 is double, 50 is half)', percent)],
    read: () => ({ scale: percent.valueAsNumber / 100 }),
  };
}
