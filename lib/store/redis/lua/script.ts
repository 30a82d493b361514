import { hash } from 'node:crypto';

/** A Lua script in ASCII, with the digest that EVALSHA knows it by. */
export class Script {
  readonly source: string;
  readonly sha: string;

  constructor(source: string) {
    // Comments and indents are for readers. They need not travel to Redis.
    this.source = source.replace(/^\s+|^\s*--.*\n/gm, '').replace(/^--.*\n/gm, '');
    this.sha = hash('sha1', this.source);
  }
}
