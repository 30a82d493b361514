import { type Child, element } from './dom.js';

/** Gives a region new content. It changes only what differs, so the focus, a selection and an open fold stay. */
export function render(region: HTMLElement, ...children: Child[]): void {
  const focused = region.contains(document.activeElement) ? (document.activeElement as HTMLElement) : undefined;
  updateChildren(region, element('div', {}, ...children));
  if (focused && !focused.isConnected) refocus(region, focused.dataset.key);
}

/** Focuses the element with this key, or the region if it has gone. */
export function refocus(region: HTMLElement, key: string | undefined): void {
  const keyed = [...region.querySelectorAll<HTMLElement>('[data-key]')];
  const target = keyed.find(({ dataset }) => dataset.key === key) ?? region;
  target.focus({ preventScroll: true });
}

function updateChildren(shown: Element, wanted: Element): void {
  const oldNodes = [...shown.childNodes];
  const newNodes = [...wanted.childNodes];
  for (const [index, node] of newNodes.entries()) {
    if (index < oldNodes.length) update(oldNodes[index], node);
    else shown.append(node);
  }
  for (const node of oldNodes.slice(newNodes.length)) node.remove();
}

function update(shown: ChildNode, wanted: ChildNode): void {
  if (shown instanceof Element && wanted instanceof Element && isSameThing(shown, wanted)) {
    updateAttributes(shown, wanted);
    (shown as HTMLElement).onclick = (wanted as HTMLElement).onclick;
    updateChildren(shown, wanted);
  } else if (!shown.isEqualNode(wanted)) {
    shown.replaceWith(wanted);
  }
}

/** A button is never reused for another customer, who could move under the pointer or the focus. */
function isSameThing(shown: Element, wanted: Element): boolean {
  return shown.tagName === wanted.tagName && shown.getAttribute('data-key') === wanted.getAttribute('data-key');
}

function updateAttributes(shown: Element, wanted: Element): void {
  for (const name of shown.getAttributeNames()) {
    // The reader has opened it.
    if (name !== 'open' && !wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}
