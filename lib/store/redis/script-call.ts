import { Command } from 'ioredis';
import { ByteWriter } from './bytes.js';
import { bulkHeader, type Script } from './lua/script.js';

export type Verb = 'evalsha' | 'eval';

/** A call of a script that has one binary argument. */
export interface ScriptCall {
  readonly script: Script;
  /** Without the prefix. They are ASCII. */
  readonly keys: readonly string[];
  /** If so, it is sent with EVAL. After NOSCRIPT an EVALSHA is sent again, and later calls may pass it. */
  readonly mustKeepOrder: boolean;
  /** @param prefix One character for each of its bytes. */
  encode(verb: Verb, prefix: string): Buffer;
}

/** A call that is too rare to need an encoder of its own. */
export function scriptCall(script: Script, keys: readonly string[], argument: Buffer): ScriptCall {
  const call: ScriptCall = {
    script,
    keys,
    mustKeepOrder: false,
    encode: (verb, prefix) => encodeScriptCall(verb, call, prefix, argument.length, (writer) => writer.bytes(argument)),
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
  const count = String(keys.length);
  let head = `*${keys.length + 4}${script.commands[verb]}${bulkHeader(count.length)}${count}`;
  // Nearly all keys have one length, so they can share what comes before them.
  let [length, lead] = [0, ''];
  for (const key of keys) {
    if (key.length !== length) [length, lead] = [key.length, bulkHeader(prefix.length + key.length) + prefix];
    head += lead + key;
  }
  head += bulkHeader(argumentBytes);
  const command = Buffer.allocUnsafe(head.length + argumentBytes + 2);
  writeArgument(new ByteWriter(command, command.write(head, 'latin1')));
  command.writeUInt16BE(0x0d0a, command.length - 2);
  return command;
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
