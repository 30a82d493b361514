import { getRandomValues, hash } from 'node:crypto';

export const ID_WORDS = 14;
export const LONGEST_ID = 4 * ID_WORDS - 1;
/** One for each character. They are secret, so that callers cannot choose keys that collide. */
const MULTIPLIERS = getRandomValues(new Int32Array(LONGEST_ID));

/** An id as the tables in this process hold it: a length, and a byte for each character. */
class PackedId {
  readonly words = new Int32Array(ID_WORDS);
  /** By multiply-shift hashing, so its high bits are the best. */
  hash = 0;
  private readonly bytes = new Uint8Array(this.words.buffer);
  private id = '';
  private tail = '';
  private tailHash = 0;

  /** The index of the last word in use. */
  get lastWord(): number {
    return this.bytes[0] >> 2;
  }

  set(id: string): void {
    if (id !== this.id) this.join(id, '');
  }

  /** Packs `head + tail`, and returns it. To read a joined string, V8 must first copy it, so we read the parts. */
  join(head: string, tail: string): string {
    const length = head.length + tail.length;
    this.id = head + tail;
    if (length > LONGEST_ID || !this.write(head, tail, length)) {
      // Through JSON, because UTF-8 would turn every lone surrogate into the same character.
      const digest = hash('sha256', JSON.stringify(this.id), 'base64');
      this.write(digest, '', digest.length);
    }
    return this.id;
  }

  private write(head: string, tail: string, length: number): boolean {
    // The tail is a limit's tag, and its keys mostly have one length. So the tail is often in place already.
    if (tail !== this.tail || length !== this.bytes[0]) {
      // The last word must not keep bytes of a longer id.
      this.words[length >> 2] = this.hash = 0;
      this.bytes[0] = length;
      this.tail = tail;
      if (!this.append(tail, head.length)) return false;
      this.tailHash = this.hash;
    }
    this.hash = this.tailHash;
    return this.append(head, 0);
  }

  /** False if a character needs more than a byte. */
  private append(text: string, start: number): boolean {
    let { hash } = this;
    for (let i = 0; i < text.length; i++) {
      const code = text.charCodeAt(i);
      if (code > 0xff) return false;
      this.bytes[start + i + 1] = code;
      hash = (hash + Math.imul(code, MULTIPLIERS[start + i])) | 0;
    }
    this.hash = hash;
    return true;
  }
}

/** The id that was packed last. It is shared, because a table nearly always looks up the id that was just made. */
export const packed = new PackedId();
