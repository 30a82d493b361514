// One library in a process of its own, so that none inherits another's heap or compiled code.
import { DECIDERS, serve } from './contenders.mjs';
import { drive } from './load.mjs';

const [name, work] = [process.argv[2], JSON.parse(process.argv[3])];
process.on('disconnect', () => process.exit());

if (work.http) {
  process.send({ port: await serve(name, work) });
} else {
  const { decide, allowed } = await DECIDERS[name](work);
  let next = 0;
  // A prime stride visits every key, out of order. Each key is a new string, as a request's would be.
  const caller = { decide: () => decide(`user:${(next = (next + 7919) % work.keys)}`), allowed };
  process.on('message', async (extent) => process.send(await drive(Array(work.inFlight).fill(caller), extent)));
  process.send({});
}
