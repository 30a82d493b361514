import { button } from './dom.js';
import { labelOf, type Subject } from './subject.js';

/** Shows a customer in the search. */
export type LookUp = (subject: Subject) => void;

/** @param place Tells apart two links to one customer. */
export function customerLink(subject: Subject, place: string, lookUp: LookUp): HTMLElement {
  const label = labelOf(subject);
  const style = subject.key === undefined ? 'link customer hidden-key' : 'link customer';
  return button(`${place} ${subject.customer.id}`, { class: style, title: label }, () => lookUp(subject), label);
}
