import { element } from './dom.js';

export const DURATIONS = { '15m': '15 minutes', '1h': '1 hour', '1d': '1 day', '7d': '7 days', '30d': '30 days' };

export function field(label: string, control: HTMLElement): HTMLElement {
  return element('label', { class: 'field' }, element('span', {}, label), control);
}

/** @param labels By value. */
export function choice(labels: Record<string, string>, chosen: string): HTMLSelectElement {
  const options = Object.entries(labels).map(([value, label]) =>
    element('option', { value, selected: value === chosen }, label),
  );
  return element('select', {}, ...options);
}

export function numberInput(value: number | undefined): HTMLInputElement {
  return element('input', { type: 'number', min: '0', step: 'any', required: true, value: String(value ?? '') });
}
