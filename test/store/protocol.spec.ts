import { expect, test } from '@jest/globals';
import { ByteReader, ByteWriter } from '../../lib/core/bytes.js';
import { STEP, writeStep } from '../../lib/store/redis/lua/protocol.js';

test.each([true, false])('writeStep writes the bytes that STEP describes, if endsList is %s', (endsList) => {
  // The step is read from bytes that all differ, so a new field or another order shows too.
  const bytes = Buffer.from(Array.from({ length: STEP.bytes }, (_, i) => i + 1));
  const fields = STEP.read(new ByteReader(bytes));

  const step = { ...fields, endsList };
  const writer = new ByteWriter(STEP.bytes);
  writeStep(writer, step);
  expect(writer.toBuffer()).toEqual(STEP.encode(step));
});
