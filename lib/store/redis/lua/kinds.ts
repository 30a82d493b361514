// How the limits script calls the Lua of the kinds of limit, without knowing any of them. A new kind needs no change here.
import type { ByteWriter } from '../../../core/bytes.js';
import type { Format, LuaFunctions } from '../../../core/format.js';
import { Layout } from '../../../core/layout.js';
import type { Operation } from '../../../core/operation.js';
import { KINDS } from '../../../kinds/index.js';

export const FORMATS = [...new Set(KINDS.map(({ format }) => format))];

const DOUBLE_BYTES = 8;
const MOST_NUMBERS = Math.max(...FORMATS.map(({ numbers }) => numbers.bytes / DOUBLE_BYTES));

/**
 * Room for the numbers of any kind. The script only passes them on, and each kind's functions give them their real
 * names. They travel as plain arguments because a table for each operation would cost Redis time.
 */
export const KIND_NUMBERS = new Layout<Record<string, 'double'>>(
  Object.fromEntries(Array.from({ length: MOST_NUMBERS }, (_, i) => [`kindNumber${i + 1}`, 'double'])),
);

/** The number by which the script knows a format. */
export function formatNumberOf(format: Format): number {
  return FORMATS.indexOf(format) + 1;
}

/** Writes the numbers of the operation's kind, and fills the rest of KIND_NUMBERS with zeros. */
export function writeKindNumbers(input: ByteWriter, operation: Operation, redisTime: number): void {
  const { rule } = operation;
  const { numbers } = rule.format;
  numbers.write(input, rule.scriptNumbers(operation, redisTime));
  for (let written = numbers.bytes; written < KIND_NUMBERS.bytes; written += DOUBLE_BYTES) input.double(0);
}

/**
 * Gives Lua that sets the variables in `names` to those functions of the format in the variable `formatNumber`.
 * Lua makes a function anew in each call of the script, so this makes only the ones that the call needs.
 */
export function chooseFunctions(...names: (keyof LuaFunctions)[]): string {
  const branches = FORMATS.map((format) => {
    const assignments = names.map((name) => `${name} = ${format.lua[name]}\n`);
    return `if formatNumber == ${formatNumberOf(format)} then\n${assignments.join('')}`;
  });
  return `${branches.join('else')}end`;
}
