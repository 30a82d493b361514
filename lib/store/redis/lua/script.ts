import { hash } from 'node:crypto';

/** A Lua script, with the digest that EVALSHA knows it by. */
export class Script {
  readonly source: string;
  readonly sha: string;
  /** The first two words of a call, as they go on the wire. */
  readonly commands: { readonly eval: string; readonly evalsha: string };

  constructor(source: string) {
    // Comments and indents are for readers. They need not travel to Redis.
    this.source = source.replace(/^\s+|^\s*--.*\n/gm, '').replace(/^--.*\n/gm, '');
    this.sha = hash('sha1', this.source);
    this.commands = {
      eval: ['eval', this.source].map(bulk).join(''),
      evalsha: ['evalsha', this.sha].map(bulk).join(''),
    };
  }
}

/** A string in Redis's protocol. */
function bulk(ascii: string): string {
  return `$${ascii.length}\r\n${ascii}\r\n`;
}
