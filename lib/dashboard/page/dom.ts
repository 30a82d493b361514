export type Child = Node | string | false | undefined;
type Attributes = Record<string, string | boolean | undefined>;

/** A string always becomes text, so no key or note can be read as markup. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) made.setAttribute(name, value === true ? '' : value);
  }
  made.append(...children.filter((child) => child !== false && child !== undefined));
  return made;
}

/** @param key Says what it acts on. The focus follows it through a refresh. */
export function button(key: string, attributes: Attributes, onClick: () => void, ...label: Child[]): HTMLElement {
  const made = element('button', { type: 'button', 'data-key': key, ...attributes }, ...label);
  made.onclick = onClick;
  return made;
}

export function byId(id: string): HTMLElement {
  return document.getElementById(id)!;
}

export function note(text: string): HTMLElement {
  return element('p', { class: 'note' }, text);
}

export function loading(text: string): HTMLElement {
  return element('p', { class: 'note loading' }, text);
}

export function problem(text: string): HTMLElement {
  return element('p', { class: 'problem' }, text);
}
