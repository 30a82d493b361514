import { hash } from 'node:crypto';

/** A Lua script in ASCII, with the digest that EVALSHA knows it by. */
export class Script {
  readonly source: string;
  readonly sha: string;

  constructor(source: string) {
    // Indents, empty lines and lines of comment need not travel to Redis. What this does to the text of the registry's
    // script must never change: see registry.ts.
    this.source = source.replace(/^\s+|^\s*--.*\n/gm, '').replace(/^--.*\n/gm, '');
    this.sha = hash('sha1', this.source);
  }
}
