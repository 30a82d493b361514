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
    const command = (...words: string[]): string => words.map((word) => bulkHeader(word.length) + word).join('');
    this.commands = { eval: command('eval', this.source), evalsha: command('evalsha', this.sha) };
  }
}

/** In Redis's protocol, what ends the line before a string of this many bytes, and announces the string. */
export function bulkHeader(bytes: number): string {
  return `\r\n$${bytes}\r\n`;
}
