import { expect, test } from '@jest/globals';
import { ManualClock } from 'nestjs-buckets';
import { WaitingRoom } from '../../lib/waiting-room.js';

test('a full room turns newcomers away, until a seat is free', async () => {
  const clock = new ManualClock(0);
  const room = new WaitingRoom(clock, 2);
  const controller = new AbortController();
  const first = room.wait({ due: 10 });
  const leaving = room.wait({ due: 20 }, controller.signal);
  expect([await room.wait({ due: 30 }), await room.wait({ due: 0 })]).toEqual([false, true]);
  controller.abort();
  await expect(leaving).rejects.toMatchObject({ name: 'AbortError' });
  const next = room.wait({ due: 30 });
  clock.advance(30);
  expect([await first, await next]).toEqual([true, true]);
});

test('a late reply does not let a turn overtake, but a turn that really is earlier goes first', async () => {
  const clock = new ManualClock(0);
  const room = new WaitingRoom(clock);
  const order: string[] = [];
  const wait = (name, due, earliest) => room.wait({ due, earliest, line: 'k' }).then(() => order.push(name));
  const all = [wait('late reply', 105, 100), wait('next', 102, 101), wait('after a reset', 50, 49)];
  clock.advance(200);
  await Promise.all(all);
  expect(order).toEqual(['after a reset', 'late reply', 'next']);
});
