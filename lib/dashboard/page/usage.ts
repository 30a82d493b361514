import type { Count } from '../protocol.js';
import { element } from './dom.js';
import { formatNumber } from './format.js';

export function usageText({ used, capacity }: Count): string {
  if (capacity === undefined || capacity === Infinity) return `${formatNumber(used)} used`;
  return `${formatNumber(used)} of ${formatNumber(capacity)}`;
}

/** It is empty if there is no capacity to compare with. The text beside it has the numbers. */
export function usageBar({ used, capacity = Infinity }: Count): HTMLElement {
  const share = capacity === 0 ? 1 : Math.min(1, used / capacity);
  const fill = share >= 1 ? 'full' : undefined;
  return element('progress', { value: String(share), class: fill, 'aria-hidden': 'true' });
}
