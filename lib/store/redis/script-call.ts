// Encodes a call of a script in Redis's protocol, and hands it to ioredis as it is.
import { Command } from 'ioredis';
import { ByteWriter } from '../../core/bytes.js';
import type { Id } from '../../core/id.js';
import type { Script } from './lua/script.js';

const CR = '\r'.charCodeAt(0);
const LF = '\n'.charCodeAt(0);
const DOLLAR = '$'.charCodeAt(0);
const OPEN_BRACE = '{'.charCodeAt(0);
const CLOSE_BRACE = '}'.charCodeAt(0);
const LINE_END_BYTES = 2;

/** EVALSHA sends the script's digest, and EVAL its whole text. */
export type Verb = 'evalsha' | 'eval';

/** A call of a script that has one binary argument. */
export interface ScriptCall {
  readonly script: Script;
  /** Their texts are ASCII. */
  readonly keys: readonly Id[];
  /**
   * Whether no later call may overtake this one. It is then sent with EVAL, because an EVALSHA that gets NOSCRIPT is
   * sent again, behind the later calls.
   */
  readonly mustKeepOrder: boolean;
  /** @param prefix Goes in front of each key. It has one character for each of its bytes. */
  encode(verb: Verb, prefix: string): Buffer;
}

/** Makes a call that is too rare to need an encoder of its own. */
export function scriptCall(script: Script, keys: readonly Id[], argumentFor: (verb: Verb) => Buffer): ScriptCall {
  const call: ScriptCall = {
    script,
    keys,
    mustKeepOrder: false,
    encode(verb, prefix) {
      const argument = argumentFor(verb);
      return encodeScriptCall(verb, call, prefix, argument.length, (writer) => writer.bytes(argument));
    },
  };
  return call;
}

/** Gives the whole command as it goes on the wire. ioredis would spend more time on the keys than Redis does. */
export function encodeScriptCall(
  verb: Verb,
  { script, keys }: ScriptCall,
  prefix: string,
  argumentBytes: number,
  writeArgument: (writer: ByteWriter) => void,
): Buffer {
  const scriptOrDigest = verb === 'eval' ? script.source : script.sha;
  const words = [verb, scriptOrDigest, String(keys.length)];

  const stringCount = words.length + keys.length + 1;
  const start = `*${stringCount}`;

  let size = start.length + framedBytes(argumentBytes) + LINE_END_BYTES;
  for (const word of words) size += framedBytes(word.length);
  for (const key of keys) size += framedBytes(keyBytes(prefix, key));

  const writer = new ByteWriter(size);
  writer.text(start);
  for (const word of words) {
    startString(writer, word.length);
    writer.text(word);
  }
  for (const key of keys) {
    startString(writer, keyBytes(prefix, key));
    // This writes the prefix and the key's `idText`, without building that text.
    writer.text(prefix).byte(OPEN_BRACE).text(key.caller).byte(CLOSE_BRACE).text(key.limit);
  }
  startString(writer, argumentBytes);
  writeArgument(writer);
  writer.byte(CR).byte(LF);
  return writer.toBuffer();
}

function keyBytes(prefix: string, { caller, limit }: Id): number {
  return prefix.length + '{}'.length + caller.length + limit.length;
}

/** The size of a string, with what `startString` writes before it. */
function framedBytes(bytes: number): number {
  return LINE_END_BYTES + '$'.length + String(bytes).length + LINE_END_BYTES + bytes;
}

/** Ends the line before a string, and says how many bytes the string has. */
function startString(writer: ByteWriter, bytes: number): void {
  writer.byte(CR).byte(LF);
  writer.byte(DOLLAR).text(String(bytes)).byte(CR).byte(LF);
}

/**
 * Hands ioredis a call that is already encoded. Tracers see its name, the script's digest and the number of keys.
 * If ioredis stopped using `toWritable`, Redis would reject those arguments, so that cannot go unnoticed.
 */
export class EncodedCommand extends Command {
  constructor(
    verb: Verb,
    call: ScriptCall,
    private readonly bytes: Buffer,
  ) {
    super(verb);
    // The constructor would spend a microsecond on flattening these, so we set them afterwards.
    this.args = [call.script.sha, String(call.keys.length)];
  }

  override toWritable(): Buffer {
    return this.bytes;
  }
}
