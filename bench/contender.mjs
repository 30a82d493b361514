// One library in a process of its own, so that none inherits another's heap or compiled code.
import { DECIDERS, serve } from './contenders.mjs';
import { drive, longestPause, offer } from './load.mjs';

const work = JSON.parse(process.argv[2]);
const name = work.library;
process.on('disconnect', () => process.exit());

/** If a full collection met the first calls, V8 could take their short-lived objects for long-lived ones, for good. */
function announce(message) {
  globalThis.gc();
  process.send(message);
}

if (work.http) {
  announce({ port: await serve(name, work) });
} else {
  const { decide, allowed } = await DECIDERS[name](work);
  let [next, keys] = [0, 0];
  // A prime stride visits every key, out of order. Each key is a new string, as a request's would be.
  const caller = { decide: () => decide(`user:${(next = (next + 7919) % keys)}`), allowed };
  const run = (extent) => {
    keys = extent.keys ?? work.keys;
    if (extent.pauses) return longestPause(decide, work.keys);
    return work.perSecond && !extent.calls
      ? offer(caller, work.perSecond, extent)
      : drive(Array(extent.inFlight ?? work.inFlight).fill(caller), extent);
  };
  process.on('message', async (extent) => process.send(await run(extent)));
  announce({});
}
