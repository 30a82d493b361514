import { parseDefinition } from '../../lib/config/parse-limit.js';
import { Limiter } from '../../lib/limiter/limiter.js';

/** Charges as the guard does, without a request. Gives the handle for corrections, or undefined for a refusal. */
export async function charge(app, limit, key, cost = 1) {
  const limiter: Limiter = app.get(Limiter);
  const { rule } = parseDefinition('test', limit);
  const { charges, refusal } = await limiter.reserve([{ rule, id: limiter.idOf(rule, key)!, key, cost, priority: 0 }]);
  return refusal ? undefined : charges[0];
}
