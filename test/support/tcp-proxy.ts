import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';

/** Stands between the limiter and Redis, to lose what goes one way or the other. */
export async function startProxy(targetPort) {
  const sockets = new Set<Socket>();
  const relay = (from, to, lost) => {
    sockets.add(from);
    from.on('data', (data) => lost() || to.write(data));
    from.on('error', () => {});
    from.on('close', () => sockets.delete(from) && to.end());
  };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port: targetPort, host: '127.0.0.1', noDelay: true });
    relay(client, upstream, () => proxy.losesRequests);
    relay(upstream, client, () => proxy.losesReplies);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const proxy = {
    url: `redis://127.0.0.1:${(server.address() as any).port}`,
    losesRequests: false,
    losesReplies: false,
    cut: () => sockets.forEach((socket) => socket.destroy()),
    close() {
      server.close();
      proxy.cut();
    },
  };
  return proxy;
}
