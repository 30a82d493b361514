// Tests a new connection with real writes, and finds out which keys one script call may carry there.
import { randomBytes } from 'node:crypto';
import type { Id } from '../../core/id.js';
import { adjust, type Operation } from '../../core/operation.js';
import { Settings } from '../../core/settings.js';
import { KINDS } from '../../kinds/index.js';
import { Batch } from './batch.js';
import type { Connection } from './connection.js';
import { SettingsError } from './errors.js';

/** Any rule will do that keeps a charge for a few seconds. */
const RULE = KINDS[0].create(new Settings('probe', { rate: 1, per: '10s' }), {
  name: 'probe',
  tag: '',
  capacity: 1,
  reserved: 0,
  maxQueue: 0,
  maxWaitMs: 0,
  blockMs: 0,
  dryRun: false,
});
/** With two shards, the chance that so many keys all belong to one is 1 in 500,000. */
const KEY_COUNT = 20;

/** Which keys one script call may carry. */
export type KeysPerCall = 'any keys' | 'one hash tag' | 'one key';

/** A sharded database rejects keys of several shards. A proxy is worse: it sends them all to the first key's shard. */
export async function findKeysPerCall(connection: Connection): Promise<KeysPerCall> {
  try {
    const scattered = Array.from({ length: KEY_COUNT }, () => ({ caller: randomText(), limit: '' }));
    if (await tryInOneCall(connection, scattered)) return 'any keys';

    const hashTag = randomText();
    const withOneHashTag = Array.from({ length: KEY_COUNT }, () => ({ caller: hashTag, limit: randomText() }));
    if (await tryInOneCall(connection, withOneHashTag)) return 'one hash tag';

    return 'one key';
  } catch (error) {
    if (!(error as Error).message.startsWith('MOVED')) throw error;
    throw new SettingsError('this Redis server is part of a Cluster, so give an ioredis Cluster client as "redis".');
  }
}

/** Tests the connection with a write, because a replica or a server out of memory still answers reads. */
export async function testWrite(connection: Connection, hashTag: string): Promise<void> {
  await tryInOneCall(connection, [{ caller: hashTag, limit: randomText() }]);
}

/**
 * Charges the keys in one call, and then looks for each in a call of its own, which deletes it. Says whether all were
 * found. That uses every command that the ACL must allow.
 */
async function tryInOneCall(connection: Connection, ids: Id[]): Promise<boolean> {
  const charged = chargeAll(connection, ids);
  const refunds = Promise.all(ids.map((id) => refund(connection, id)));
  const [, wereFound] = await Promise.all([charged, refunds]);
  return wereFound.every(Boolean);
}

async function chargeAll(connection: Connection, ids: Id[]): Promise<void> {
  const batch = batchOf(ids.map((id) => adjust(RULE, id, 1)));
  // The refunds are sent without waiting for this reply.
  batch.mustKeepOrder = true;
  await connection.request(batch).catch((error: Error) => {
    // That error is an answer to our question, and the refunds will find nothing.
    if (!error.message.includes('CROSSSLOT')) throw error;
  });
}

/** Says whether the key had a charge to refund. */
async function refund(connection: Connection, id: Id): Promise<boolean> {
  const batch = batchOf([adjust(RULE, id, -1)]);
  const reply = batch.decode(await connection.request(batch));
  const [outcome] = reply.outcomes.flat();
  return outcome.added < 0;
}

function batchOf(list: Operation[]): Batch {
  // A bucket needs no estimate of Redis's clock.
  const redisTime = 0;
  const isManualTime = false;
  return new Batch([list], redisTime, isManualTime);
}

function randomText(): string {
  return randomBytes(9).toString('base64url');
}
