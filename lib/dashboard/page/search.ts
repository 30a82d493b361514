import type { Finding } from '../protocol.js';
import { answerView } from './answer-view.js';
import { call } from './api.js';
import { byId } from './dom.js';
import { Feed, type Fetched } from './feed.js';
import { render } from './render.js';
import { type Subject, typedSubject } from './subject.js';
import { isInUse } from './verdict.js';

/** The search box, and its answer. */
export class Search {
  private readonly text = byId('search-text') as HTMLInputElement;
  private readonly answer = byId('answer');
  private readonly spoken = byId('answer-spoken');
  private subject: Subject | undefined;
  /** Whether any answer about this subject has had something to show. After a reset, the next one has not. */
  private wasInUse = false;
  private readonly feed = new Feed<Finding[]>((fetched) => this.showAnswer(fetched));

  constructor() {
    byId('search-form').onsubmit = (event) => {
      event.preventDefault();
      // What is pasted from a ticket often has a space at an end.
      const key = this.text.value.trim();
      if (key) void this.lookUp(typedSubject(key));
      else this.clear();
    };
    this.text.oninput = () => {
      if (this.text.value === '') this.clear();
    };
  }

  /** For a customer who was chosen further down the page. */
  show(subject: Subject): void {
    this.text.value = subject.key ?? '';
    void this.lookUp(subject);
    byId('search').scrollIntoView({ block: 'start' });
    this.answer.focus({ preventScroll: true });
  }

  private async lookUp(subject: Subject): Promise<void> {
    this.subject = subject;
    this.wasInUse = false;
    await this.feed.follow((signal) => call('inspect', subject.customer, signal));
    // Only now, or a screen reader would repeat the answer at each refresh.
    this.spoken.textContent = this.sentence;
  }

  private get sentence(): string {
    return this.answer.querySelector('.sentence, .problem')?.textContent ?? '';
  }

  private showAnswer(fetched: Fetched<Finding[]>): void {
    if (fetched.value?.some(isInUse)) this.wasInUse = true;
    render(this.answer, ...answerView(this.subject!, fetched, this.wasInUse));
    const isSpokenOutdated = this.spoken.textContent !== this.sentence;
    if (isSpokenOutdated) this.spoken.textContent = '';
  }

  private clear(): void {
    this.feed.stop();
    render(this.answer);
    this.spoken.textContent = '';
  }
}
