import { adjust, type Charge, reset } from '../../bucket/charge.js';
import { createRule } from '../../bucket/rule.js';
import { Batch, type Verb } from './batch.js';
import type { Answer, Connection } from './connection.js';

const RULE = createRule({
  name: 'probe',
  tag: '',
  capacity: 1,
  rate: 1,
  periodMs: 1000,
  immediate: Infinity,
  maxWaitMs: 0,
  blockMs: 0,
  dryRun: false,
});

/**
 * Opens the connection and tests it with a write, as a replica or a server out of memory still answers
 * reads. Between them, the two calls use every command that the ACL must allow. Gives the fault, if any.
 */
export async function probe(connection: Connection, prefix: string, ids: string[]): Promise<Error | undefined> {
  const step = (start: (answer: Answer) => void): Promise<void> =>
    new Promise((resolve) => start((reply) => resolve(reply instanceof Error ? connection.end(reply) : undefined)));
  const call = (verb: Verb, charges: Charge[]): Promise<void> =>
    step((answer) => connection.evaluate(new Batch([charges], prefix, undefined), verb, false, answer));

  await step((answer) => connection.open(answer));
  if (ids.length > 0) {
    await call(
      'eval',
      ids.map((id) => adjust(RULE, id, 1)),
    );
    await call(
      'evalsha',
      ids.map((id) => reset(RULE, id)),
    );
  }
  return connection.fault;
}
