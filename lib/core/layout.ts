// Describes a record of bytes once, so that the TypeScript and the Lua cannot disagree about its fields.
import { type ByteReader, ByteWriter } from './bytes.js';

/** For each type of field: its letter in Lua's `struct` library, and its size. A flag is 1 or 0 in Lua. */
const FIELD_TYPES = {
  flag: { letter: 'B', bytes: 1 },
  byte: { letter: 'B', bytes: 1 },
  uint16: { letter: 'H', bytes: 2 },
  uint32: { letter: 'I4', bytes: 4 },
  double: { letter: 'd', bytes: 8 },
} as const;

type FieldType = keyof typeof FIELD_TYPES;
type Fields = Record<string, FieldType>;
type Values<F extends Fields> = { readonly [Name in keyof F]: F[Name] extends 'flag' ? boolean : number };

/** The object that a layout writes and reads. */
export type ValuesOf<L> = L extends Layout<infer F> ? Values<F> : never;

/**
 * Named little-endian fields, in the order in which they are listed. With
 * `const POINT = new Layout({ x: 'double', y: 'double' })`:
 *
 *   TypeScript   POINT.write(writer, { x, y })            const { x, y } = POINT.read(reader)
 *   Lua          encode(${POINT.struct}, ${POINT.names})  local ${POINT.names} = decode(${POINT.struct}, bytes)
 *
 * Lua's `decode` may be told at which byte to start, counted from 1. After the fields, it returns the next byte's place.
 */
export class Layout<F extends Fields = Fields> {
  /** The size of one record. */
  readonly bytes: number;
  /** For Lua: the names of the fields, as in `x, y`. */
  readonly names: string;
  /** For Lua: the fields of a table that is made from variables with those names, as in `x = x, y = y`. */
  readonly tableFields: string;
  /** For Lua: the letters by which `struct` knows the fields, as in `dd`. */
  readonly letters: string;
  /** For Lua: the whole format string of `struct`, with its quotes, as in `'<dd'`. */
  readonly struct: string;
  private readonly fields: readonly { name: string; type: FieldType }[];

  constructor(fields: F) {
    const names = Object.keys(fields);
    const types = Object.values(fields).map((type) => FIELD_TYPES[type]);
    this.fields = names.map((name) => ({ name, type: fields[name] }));
    this.bytes = types.reduce((sum, { bytes }) => sum + bytes, 0);
    this.names = names.join(', ');
    this.tableFields = names.map((name) => `${name} = ${name}`).join(', ');
    this.letters = types.map(({ letter }) => letter).join('');
    this.struct = `'<${this.letters}'`;
  }

  /** How many bytes of a record come before this field. */
  offsetOf(field: string): number {
    let offset = 0;
    for (const { name, type } of this.fields) {
      if (name === field) return offset;
      offset += FIELD_TYPES[type].bytes;
    }
    throw new Error(`the layout has no field "${field}"`);
  }

  write(writer: ByteWriter, values: Values<F>): void {
    for (const { name, type } of this.fields) {
      const value = Number(values[name]);
      if (type === 'double') writer.double(value);
      else if (type === 'uint32') writer.uint32(value);
      else if (type === 'uint16') writer.uint16(value);
      else writer.byte(value);
    }
  }

  /** Writes one record into a buffer of its own. */
  encode(values: Values<F>): Buffer {
    const writer = new ByteWriter(this.bytes);
    this.write(writer, values);
    return writer.toBuffer();
  }

  read(reader: ByteReader): Values<F> {
    const values: Record<string, number | boolean> = {};
    for (const { name, type } of this.fields) {
      values[name] = type === 'flag' ? reader.byte() !== 0 : reader[type]();
    }
    return values as Values<F>;
  }
}
