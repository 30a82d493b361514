/**
 * Shows the room in a bucket as it refills. A held request is answered late, so we count each request when it is sent.
 * The server's reports then add what we cannot see, such as requests from another tab.
 */
export class Level {
  #refilledAt = 0;
  #msPerPlace;
  #label;
  #frame;

  constructor(label, capacity, ratePerSecond) {
    this.capacity = capacity;
    this.#msPerPlace = 1000 / ratePerSecond;
    this.#label = label;
    label.control.max = capacity;
    this.#show();
  }

  /** Takes a place if there is one, and says whether there was. */
  take() {
    if (this.#room() < 1) return false;
    this.#refilledAt = Math.max(this.#refilledAt, performance.now()) + this.#msPerPlace;
    this.#show();
    return true;
  }

  giveBack() {
    this.#refilledAt -= this.#msPerPlace;
    this.#show();
  }

  /** The server measured `resetAfterMs` before it held the request for `delayMs`. */
  correct({ resetAfterMs, delayMs }) {
    this.#refilledAt = Math.max(this.#refilledAt, performance.now() + resetAfterMs - delayMs);
    this.#show();
  }

  #room() {
    return this.capacity - Math.max(0, this.#refilledAt - performance.now()) / this.#msPerPlace;
  }

  #show() {
    const room = Math.max(0, this.#room());
    this.#label.control.value = room;
    this.#label.querySelector('span').textContent = `Room now: ${Math.floor(room)} of ${this.capacity}`;
    cancelAnimationFrame(this.#frame);
    if (room < this.capacity) this.#frame = requestAnimationFrame(() => this.#show());
  }
}
