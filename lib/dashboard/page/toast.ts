import { byId, element } from './dom.js';

const SHOWN_MS = 8000;

let timer: number | undefined;

/** Says how an action went. */
export function toast(text: string, tone: 'fine' | 'refused' = 'fine'): void {
  const region = byId('toast');
  region.replaceChildren(element('p', { class: tone }, text));
  clearTimeout(timer);
  timer = setTimeout(() => region.replaceChildren(), SHOWN_MS);
}
