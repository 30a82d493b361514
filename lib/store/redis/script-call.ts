import { Command } from 'ioredis';
import { ByteWriter } from '../../core/bytes.js';
import type { Id } from '../../core/id.js';
import type { Script } from './lua/script.js';

const [CR, LF, DOLLAR, OPEN, CLOSE] = Buffer.from('\r\n${}');
/** The most that Redis's protocol adds to one string. */
const FRAME_BYTES = 16;

export type Verb = 'evalsha' | 'eval';

/** A call of a script that has one binary argument. */
export interface ScriptCall {
  readonly script: Script;
  /** They are ASCII. */
  readonly keys: readonly Id[];
  /** If so, it is sent with EVAL. After NOSCRIPT an EVALSHA is sent again, and later calls may pass it. */
  readonly mustKeepOrder: boolean;
  /** @param prefix One character for each of its bytes. */
  encode(verb: Verb, prefix: string): Buffer;
}

/** A call that is too rare to need an encoder of its own. */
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

/** The whole command as it goes on the wire. ioredis would spend more time on the keys than Redis does. */
export function encodeScriptCall(
  verb: Verb,
  { script, keys }: ScriptCall,
  prefix: string,
  argumentBytes: number,
  writeArgument: (writer: ByteWriter) => void,
): Buffer {
  const words = [verb, verb === 'eval' ? script.source : script.sha, String(keys.length)];
  let room = 2 * FRAME_BYTES + argumentBytes;
  for (const word of words) room += FRAME_BYTES + word.length;
  for (const key of keys) room += FRAME_BYTES + prefix.length + lengthOf(key);

  const writer = new ByteWriter(room).text('*').text(String(words.length + keys.length + 1));
  for (const word of words) announce(writer, word.length).text(word);
  for (const key of keys)
    announce(writer, prefix.length + lengthOf(key))
      .text(prefix)
      .byte(OPEN)
      .text(key.caller)
      .byte(CLOSE)
      .text(key.limit);
  writeArgument(announce(writer, argumentBytes));
  return writer.text('\r\n').toBuffer();
}

/** That of its `idText`, which we need not build. */
function lengthOf({ caller, limit }: Id): number {
  return caller.length + limit.length + 2;
}

/** Ends the line before a string, and says how many bytes the string has. */
function announce(writer: ByteWriter, bytes: number): ByteWriter {
  return writer.byte(CR).byte(LF).byte(DOLLAR).text(String(bytes)).byte(CR).byte(LF);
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
    // Not through the constructor, which would spend a microsecond on flattening them.
    super(verb);
    this.args = [call.script.sha, String(call.keys.length)];
  }

  override toWritable(): Buffer {
    return this.bytes;
  }
}
