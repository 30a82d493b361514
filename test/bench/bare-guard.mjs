// Our script, keys and headers, with nothing around them: no timeouts, outages, refunds, refusals or callbacks.
// It shows how much of our cost on a route any tuning of the guard and the stores could win back.
import { ipKey } from 'nestjs-buckets';
import { parseDefinition } from '../../dist/esm/config/parse-limit.js';
import { Ids } from '../../dist/esm/core/key.js';
import { take } from '../../dist/esm/core/operation.js';
import { Batch } from '../../dist/esm/store/redis/batch.js';
import { BATCH_SIZE } from '../../dist/esm/store/redis/batcher.js';
import { LIMITS_SCRIPT } from '../../dist/esm/store/redis/lua/limits.js';
import { EncodedCommand } from '../../dist/esm/store/redis/script-call.js';
import { labelLimits, writeLimitHeaders } from '../../dist/esm/transport/headers.js';

export async function bareGuard(client, definitions) {
  await client.script('LOAD', LIMITS_SCRIPT.source);
  const limits = labelLimits(definitions.map((definition) => parseDefinition('bench', definition)));
  const ids = new Ids(56, true);
  let open;

  function openBatch() {
    const batch = { lists: [] };
    batch.reply = new Promise((resolve) => {
      batch.send = () => {
        if (open !== batch) return;
        open = undefined;
        const call = new Batch(batch.lists, Date.now(), false);
        const command = new EncodedCommand('evalsha', call, call.encode('evalsha', 'rl:'));
        resolve(client.sendCommand(command).then((bytes) => call.decode(bytes).outcomes));
      };
    });
    setImmediate(batch.send);
    return batch;
  }

  function canActivate(context) {
    const [req, res] = context.getArgs();
    const key = req.user?.id ?? ipKey(req.ip);
    const { lists, reply, send } = (open ??= openBatch());
    const count = lists.push(limits.map(({ rule }) => take(rule, ids.of(rule.tag, key), 1)));
    if (count * limits.length >= BATCH_SIZE) send();
    return reply.then((all) => {
      const outcomes = all[count - 1];
      writeLimitHeaders(
        res,
        'standard',
        outcomes.map((latest, i) => ({ limit: limits[i], latest })),
      );
      return outcomes.every(({ taken }) => taken);
    });
  }
  return { canActivate };
}
