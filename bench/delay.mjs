import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A loopback proxy that makes a server seem `roundTripMs` away. */
export async function startDelay(targetPort, roundTripMs) {
  const relay = (from, to) => {
    from.on('data', (data) => setTimeout(() => to.write(data), roundTripMs / 2));
    from.on('error', () => {}).on('close', () => to.destroy());
  };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port: targetPort, host: '127.0.0.1', noDelay: true });
    relay(client, upstream);
    relay(upstream, client);
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return server.address().port;
}
