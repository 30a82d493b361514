// A caller's id lets support act on a caller whose key it does not know.
import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto';

const ID_TEXT = /^[\w-]{16,200}$/;

/** Stands for one caller, and works wherever a key does. Its text never shows the key. */
export class CallerId {
  /** @param key The key as text, if the limit has `showKeys`. */
  constructor(
    private readonly text: string,
    readonly key?: string,
  ) {
    // A logged id must not show the key.
    Object.defineProperty(this, 'key', { enumerable: false });
  }

  toString(): string {
    return this.text;
  }

  toJSON(): string {
    return this.text;
  }
}

/** Makes an id from its text again. The text alone would count as a key, so that no client's key can imitate an id. */
export function callerId(text: string): CallerId {
  if (typeof text === 'string' && ID_TEXT.test(text)) return new CallerId(text);
  throw new TypeError('callerId: give the text of an "id" that callers, inspect or overrides has returned.');
}

const CIPHER = 'aes-128-cbc';
const BLOCK_BYTES = 16;

/** In memory, callers are stored under their plain keys. A key may be a secret, so the id is the key in encrypted form. */
export class IdCipher {
  private readonly secret = randomBytes(BLOCK_BYTES);
  /** It stays the same, because a caller must get the same id each time. */
  private readonly vector = randomBytes(BLOCK_BYTES);

  encrypt(caller: string): string {
    const cipher = createCipheriv(CIPHER, this.secret, this.vector);
    return Buffer.concat([cipher.update(caller, 'utf16le'), cipher.final()]).toString('base64url');
  }

  /** Undefined if the text is not from `encrypt`. */
  decrypt(text: string): string | undefined {
    const decipher = createDecipheriv(CIPHER, this.secret, this.vector);
    try {
      return Buffer.concat([decipher.update(text, 'base64url'), decipher.final()]).toString('utf16le');
    } catch {
      return undefined;
    }
  }
}
