import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A proxy that delays traffic in both directions, so that each request takes `roundTripMs` longer. */
export async function startSlowNetwork(targetUrl, roundTripMs) {
  const later = (action) => setTimeout(action, roundTripMs / 2);
  const relay = (from, to) => {
    from.on('data', (data) => later(() => to.write(data)));
    from.on('close', () => later(() => to.destroy()));
    from.on('error', () => from.destroy());
  };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: '127.0.0.1', port: Number(new URL(targetUrl).port), noDelay: true });
    relay(client, upstream);
    relay(upstream, client);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return { url: `http://127.0.0.1:${server.address().port}`, stop: () => server.close() };
}
