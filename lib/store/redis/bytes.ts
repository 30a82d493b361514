/** Reads little-endian numbers, one after another. */
export class ByteReader {
  private offset = 0;

  constructor(private readonly buffer: Buffer) {}

  get isAtEnd(): boolean {
    return this.offset === this.buffer.length;
  }

  byte(): number {
    return this.buffer.readUInt8(this.offset++);
  }

  uint16(): number {
    return this.buffer.readUInt16LE((this.offset += 2) - 2);
  }

  uint32(): number {
    return this.buffer.readUInt32LE((this.offset += 4) - 4);
  }

  double(): number {
    return this.buffer.readDoubleLE((this.offset += 8) - 8);
  }
}

/** Writes little-endian numbers, one after another. */
export class ByteWriter {
  constructor(
    private readonly buffer: Buffer,
    private offset: number,
  ) {}

  byte(value: number): this {
    this.buffer[this.offset++] = value;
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
