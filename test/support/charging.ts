import { parseDefinition } from '../../lib/config/parse-limit.js';
import { Limiter } from '../../lib/limiter/limiter.js';
import { Reservation } from '../../lib/limiter/reservation.js';

/** Charges as the guard does, without a request. Gives the handle for corrections, or undefined for a refusal. */
export async function charge(app, limit, key, cost = 1) {
  const limiter: Limiter = app.get(Limiter);
  const { rule } = parseDefinition('test', limit);
  const take = limiter.takeFor({ rule, id: limiter.idOf(rule, key)!, cost });
  const [outcome] = await limiter.decide([take]);
  return outcome.taken ? new Reservation(limiter, take, outcome) : undefined;
}
