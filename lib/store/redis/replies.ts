const [DOLLAR, MINUS, CR, ZERO] = Buffer.from('$-\r0');

/** An error that Redis answered with. The name is the one ioredis gives those of the handshake. */
export class ReplyError extends Error {
  override name = 'ReplyError';
}

/** Splits a stream into the only replies that our commands get: a bulk string, a status line, or an error. */
export class ReplyReader {
  private rest: Buffer | undefined;

  constructor(private readonly onReply: (reply: Buffer | ReplyError) => void) {}

  read(chunk: Buffer): void {
    const data = this.rest ? Buffer.concat([this.rest, chunk]) : chunk;
    let start = 0;
    while (start < data.length) {
      const isBulk = data[start] === DOLLAR;
      let end = start + 1;
      let length = 0;
      for (; end < data.length && data[end] !== CR; end++) length = length * 10 + data[end] - ZERO;
      const from = isBulk ? end + 2 : start + 1;
      if (isBulk) end = from + Math.max(0, length);
      if (end + 2 > data.length) break;
      const text = data.subarray(from, end);
      this.onReply(data[start] === MINUS ? new ReplyError(text.toString()) : text);
      start = end + 2;
    }
    this.rest = start < data.length ? data.subarray(start) : undefined;
  }
}
