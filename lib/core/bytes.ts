/** Reads little-endian numbers, one after another. */
export class ByteReader {
  private offset = 0;

  constructor(private readonly buffer: Buffer) {}

  get isAtEnd(): boolean {
    return this.offset === this.buffer.length;
  }

  byte(): number {
    return this.buffer.readUInt8(this.advance(1));
  }

  uint16(): number {
    return this.buffer.readUInt16LE(this.advance(2));
  }

  uint32(): number {
    return this.buffer.readUInt32LE(this.advance(4));
  }

  double(): number {
    return this.buffer.readDoubleLE(this.advance(8));
  }

  /** Moves past so many bytes, and returns where they start. */
  private advance(bytes: number): number {
    const start = this.offset;
    this.offset += bytes;
    return start;
  }
}

/** Writes little-endian numbers and text, one after another. */
export class ByteWriter {
  private readonly buffer: Buffer;
  private offset = 0;

  /** @param size Exactly so many bytes must be written. */
  constructor(size: number) {
    this.buffer = Buffer.allocUnsafe(size);
  }

  toBuffer(): Buffer {
    const { buffer, offset } = this;
    if (offset !== buffer.length) throw new RangeError(`${offset} bytes were written in place of ${buffer.length}`);
    return buffer;
  }

  /** Writes one byte for each character. On short texts, this loop is faster than `Buffer.write`. */
  text(text: string): this {
    const { buffer, offset } = this;
    for (let i = 0; i < text.length; i++) buffer[offset + i] = text.charCodeAt(i);
    this.offset += text.length;
    return this;
  }

  byte(value: number): this {
    this.buffer[this.offset] = value;
    this.offset += 1;
    return this;
  }

  uint16(value: number): this {
    this.offset = this.buffer.writeUInt16LE(value, this.offset);
    return this;
  }

  uint32(value: number): this {
    this.offset = this.buffer.writeUInt32LE(value, this.offset);
    return this;
  }

  double(value: number): this {
    this.offset = this.buffer.writeDoubleLE(value, this.offset);
    return this;
  }

  bytes(value: Buffer): this {
    this.offset += value.copy(this.buffer, this.offset);
    return this;
  }
}
