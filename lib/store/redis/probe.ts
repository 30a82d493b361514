import { randomBytes } from 'node:crypto';
import type { Id } from '../../core/id.js';
import { adjust } from '../../core/operation.js';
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
const KEYS = 20;

/** Which keys one script call may carry: any, those with one hash tag, or only one. */
export type Sharing = 'any' | 'tag' | 'key';

const randomText = (): string => randomBytes(9).toString('base64url');
const times = (make: () => Id): Id[] => Array.from({ length: KEYS }, make);

/** A sharded database rejects keys of several shards. A proxy is worse: it sends them all to the first key's shard. */
export async function findSharing(connection: Connection): Promise<Sharing> {
  const tag = randomText();
  try {
    if (
      await canShareCall(
        connection,
        times(() => ({ caller: randomText(), limit: '' })),
      )
    )
      return 'any';
    return (await canShareCall(
      connection,
      times(() => ({ caller: tag, limit: randomText() })),
    ))
      ? 'tag'
      : 'key';
  } catch (error) {
    if (!(error as Error).message.startsWith('MOVED')) throw error;
    throw new SettingsError('this Redis server is part of a Cluster, so give an ioredis Cluster client as "redis".');
  }
}

/** Tests the connection with a write, because a replica or a server out of memory still answers reads. */
export async function testWrite(connection: Connection, tag: string): Promise<void> {
  await canShareCall(connection, [{ caller: tag, limit: randomText() }]);
}

/** Writes the keys in one call, then deletes each in a call of its own. That uses every command in the ACL. */
async function canShareCall(connection: Connection, ids: Id[]): Promise<boolean> {
  const write = new Batch([ids.map((id) => adjust(RULE, id, 1))], 0, false);
  write.mustKeepOrder = true;
  const written = connection
    .request(write)
    .catch((error: Error) => /CROSSSLOT/.test(error.message) || Promise.reject(error));
  const found = ids.map(async (id) => {
    const remove = new Batch([[adjust(RULE, id, -1)]], 0, false);
    return remove.decode(await connection.request(remove)).outcomes[0][0].added < 0;
  });
  const [, ...results] = await Promise.all([written, ...found]);
  return results.every(Boolean);
}
