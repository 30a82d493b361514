import { clientOf } from './address.js';
import { CallerId, IdCipher } from './caller-id.js';
import { detached, IpKey, sha256, textOf } from './key.js';
import { Memo } from './memo.js';

/** With a limit's tag, a Redis key under the default prefix is 30 bytes. That is the most that fits in 32 bytes there. */
export const DIGEST_LENGTH = 16;
/** Longer keys are always hashed, so that callers cannot choose how much memory they use. */
const LONGEST_PLAIN_KEY = 44;
/** A longer key is not shown, for the same reason. */
const LONGEST_SHOWN_KEY = 256;
const MAX_SHOWN_DIGESTS = 50_000;

// In memory, a caller is the plain key, or else it starts with one of these.
const ADDRESS_MARK = '{';
const DIGEST_MARK = '{#';

/** Turns a key into the `caller` of an id, and a caller into what support may see of it. */
export class Callers {
  // The two letters keep an address apart from a key that has the same text.
  private readonly addresses = new Memo((client) => digestOf('a', client));
  private readonly keys = new Memo((key) => digestOf('s', key));
  private readonly clients = new Memo((address) => clientOf(address, this.ipv6Subnet));
  private readonly cipher = new IdCipher();
  /** In memory: the keys that are shown, but that their callers do not spell out. */
  private readonly shownDigests = new Map<string, string>();

  /** @param hashed Whether ids leave the process, and so must not show the key. */
  constructor(
    private readonly ipv6Subnet: number,
    private readonly hashed: boolean,
  ) {}

  /** Undefined if `key` is not a valid key. */
  of(key: unknown): string | undefined {
    if (typeof key === 'string') return this.ofText(key);
    if (key instanceof IpKey) return this.ofAddress(key);
    if (key instanceof CallerId) return this.ofId(key);
    return this.ofText(textOf(key));
  }

  /** For a limit with `showKeys`: the text to show for this key. Undefined if it is too long, or not known. */
  show(key: unknown, caller: string): string | undefined {
    const text = typeof key === 'string' ? key : this.shownTextOf(key);
    if (text === undefined || text.length > LONGEST_SHOWN_KEY) return undefined;
    const mayBeLocalDigest = !this.hashed && caller !== text;
    if (mayBeLocalDigest && caller.startsWith(DIGEST_MARK)) this.rememberShown(caller, text);
    return text;
  }

  /** In memory: the key that a caller stands for. */
  keyOf(caller: string): string | undefined {
    if (caller.startsWith(DIGEST_MARK)) return this.shownDigests.get(caller);
    return caller.startsWith(ADDRESS_MARK) ? caller.slice(ADDRESS_MARK.length) : caller;
  }

  publicIdOf(caller: string, shownKey?: string): CallerId {
    return new CallerId(this.hashed ? caller : this.cipher.encrypt(caller), shownKey);
  }

  /** The address or subnet that stands for a client. The app may have passed anything to `ipKey`. */
  clientOf(address: unknown): string {
    return this.clients.of(typeof address === 'string' ? address : '');
  }

  private ofText(text: string | undefined): string | undefined {
    if (!text) return undefined;
    if (this.hashed) return this.keys.of(text);

    // A key that starts like an address or a digest is hashed, so that it cannot imitate one.
    const canStayPlain = text.length <= LONGEST_PLAIN_KEY && text[0] !== ADDRESS_MARK;
    return canStayPlain ? text : DIGEST_MARK + this.keys.of(text);
  }

  private ofAddress(key: IpKey): string {
    const client = this.clientOf(key.address);
    return this.hashed ? this.addresses.of(client) : ADDRESS_MARK + client;
  }

  private ofId(id: CallerId): string | undefined {
    const text = id.toString();
    if (!this.hashed) return this.cipher.decrypt(text);
    return text.length === DIGEST_LENGTH ? text : undefined;
  }

  private shownTextOf(key: unknown): string | undefined {
    if (key instanceof IpKey) return this.clientOf(key.address);
    return key instanceof CallerId ? key.key : textOf(key);
  }

  private rememberShown(caller: string, text: string): void {
    if (this.shownDigests.has(caller)) return;
    this.shownDigests.set(caller, detached(text));
    if (this.shownDigests.size <= MAX_SHOWN_DIGESTS) return;
    const [oldest] = this.shownDigests.keys();
    this.shownDigests.delete(oldest);
  }
}

function digestOf(letter: string, text: string): string {
  // UTF-8 would turn every lone surrogate into the same character. JSON keeps them apart.
  const input = text.isWellFormed() ? letter + text : JSON.stringify(text);
  return sha256(input, DIGEST_LENGTH);
}
