import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';

/** Stands between the limiter and Redis, to lose or delay what goes one way or the other. */
export async function startProxy(targetPort) {
  const sockets = new Set<Socket>();
  const clients = new Set<Socket>();
  const relay = (from, to, lost, send) => {
    sockets.add(from);
    from.on('data', (data) => lost() || send(data));
    from.on('error', () => {});
    from.on('close', () => sockets.delete(from) && to.end());
  };
  /** When the link for replies, which all clients share, is free again. */
  let freeAt = 0;
  const replyTo = (client: Socket) => {
    const due: { at: number; data: Buffer }[] = [];
    const deliver = () => {
      while (due.length > 0 && due[0].at <= performance.now()) client.write(due.shift()!.data);
      if (due.length > 0 && !client.destroyed) setTimeout(deliver, due[0].at - performance.now());
    };
    return (data: Buffer) => {
      const wasIdle = due.length === 0;
      const size = Math.min(data.length, proxy.bytesPerSecond / 100);
      for (let start = 0; start < data.length; start += size) {
        const piece = data.subarray(start, start + size);
        freeAt = Math.max(freeAt, performance.now()) + (1000 * piece.length) / proxy.bytesPerSecond;
        due.push({ at: freeAt + proxy.roundTripMs, data: piece });
      }
      if (wasIdle) deliver();
    };
  };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port: proxy.targetPort, host: '127.0.0.1', noDelay: true });
    proxy.connections++;
    clients.add(client.on('close', () => clients.delete(client)));
    relay(
      client,
      upstream,
      () => proxy.losesRequests,
      (data) =>
        proxy.requestDelayMs ? setTimeout(() => upstream.write(data), proxy.requestDelayMs) : upstream.write(data),
    );
    relay(upstream, client, () => proxy.losesReplies, replyTo(client));
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as any;
  const proxy = {
    port,
    url: `redis://127.0.0.1:${port}`,
    /** Where new connections go. */
    targetPort,
    connections: 0,
    losesRequests: false,
    losesReplies: false,
    roundTripMs: 0,
    requestDelayMs: 0,
    /** Of replies. */
    bytesPerSecond: Infinity,
    tellClients: (text: string) => clients.forEach((client) => client.write(text)),
    cut: () => sockets.forEach((socket) => socket.destroy()),
    close() {
      server.close();
      proxy.cut();
    },
  };
  return proxy;
}
