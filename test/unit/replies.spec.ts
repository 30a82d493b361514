import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { ReplyReader } from '../../lib/store/redis/replies.js';

const line = fc.stringMatching(/^[ -~]+$/);
const reply = fc.oneof(
  line.map((text) => [`+${text}\r\n`, text]),
  line.map((text) => [`-${text}\r\n`, `ReplyError: ${text}`]),
  fc
    .string({ unit: fc.constantFrom(...'$-+\r\n\x00\xb19'), maxLength: 200 })
    .map((bytes) => [`$${bytes.length}\r\n${bytes}\r\n`, bytes]),
);

test('replies are read whole, wherever the stream is cut', () => {
  const property = fc.property(fc.array(reply), fc.integer({ min: 1, max: 300 }), (replies, chunkSize) => {
    const read: string[] = [];
    const reader = new ReplyReader((value) => read.push(value.toString('latin1')));
    const stream = Buffer.from(replies.map(([wire]) => wire).join(''), 'latin1');
    for (let i = 0; i < stream.length; i += chunkSize) reader.read(stream.subarray(i, i + chunkSize));
    expect(read).toEqual(replies.map(([, value]) => value));
  });
  fc.assert(property, { seed: 20261231, numRuns: 500 });
});
