import { messageOf } from './api.js';
import { button, type Child, element, problem } from './dom.js';
import { refreshAll } from './feed.js';
import { refocus } from './render.js';
import { toast } from './toast.js';

export interface Question {
  title: string;
  text: string;
  fields?: Child[];
  /** The label of the button that says yes. */
  action: string;
  isDangerous?: boolean;
  /** Resolves to what to tell the reader. If it rejects, the dialog stays open with what was typed. */
  perform(): Promise<string>;
}

/** The dialog is outside every region that refreshes. */
export function ask(question: Question): void {
  const failure = element('div', { role: 'alert' });
  const confirm = element('button', { class: question.isDangerous ? 'danger' : 'primary' }, question.action);
  const cancel = button('cancel', {}, () => dialog.close(), 'Cancel');
  const form = element(
    'form',
    {},
    element('h2', { id: 'dialog-title' }, question.title),
    element('p', { id: 'dialog-text' }, question.text),
    ...(question.fields ?? []),
    failure,
    element('div', { class: 'actions' }, cancel, confirm),
  );
  const dialog = element('dialog', { 'aria-labelledby': 'dialog-title', 'aria-describedby': 'dialog-text' }, form);

  form.onsubmit = async (event) => {
    event.preventDefault();
    // Not `disabled`, which would drop the focus.
    if (confirm.ariaDisabled) return;
    confirm.ariaDisabled = 'true';
    try {
      toast(await question.perform());
      dialog.close();
      void refreshAll();
    } catch (error) {
      if (dialog.open) failure.replaceChildren(problem(messageOf(error)));
      else toast(messageOf(error), 'refused');
    }
    confirm.ariaDisabled = null;
  };
  open(dialog);
}

function open(dialog: HTMLDialogElement): void {
  const opener = document.activeElement as HTMLElement;
  const region = opener.closest<HTMLElement>('[tabindex="-1"]');
  dialog.onclose = () => {
    dialog.remove();
    // The browser gives the focus back to the opener, but a refresh may have replaced that.
    if (region && !opener.isConnected) refocus(region, opener.dataset.key);
  };
  document.body.append(dialog);
  dialog.showModal();
}
