import type { EventEmitter } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { type ArgumentsHost, Catch, type ExceptionFilter } from '@nestjs/common';
import { Refusal, toRefusal } from './refusal.js';
import type { Transport } from './transport.js';

const WS_OPEN = 1;
const handshakes = new WeakMap<object, { address?: string; headers: IncomingMessage['headers'] }>();

class MessageScope {}

@Catch(Refusal)
class WsRefusalFilter implements ExceptionFilter {
  catch(refusal: Refusal, host: ArgumentsHost): void {
    const client = host.getArgByIndex(0);
    if (client.handshake) client.emit('exception', refusal.toPayload());
    else client.send(JSON.stringify({ event: 'exception', data: refusal.toPayload() }));
  }
}

/** For socket.io, whose clients have a `handshake`, and for ws, whose clients do not. */
export const ws: Transport = {
  hasAppLimits: false,
  request: (args) => args[0],
  origin([client]) {
    const handshake = handshakes.get(client) ?? client.handshake;
    const remoteAddress = handshake?.address ?? client._socket?.remoteAddress;
    const destroyed = client.disconnected ?? client.readyState > WS_OPEN;
    return { headers: handshake?.headers, socket: { remoteAddress, destroyed } };
  },
  response: () => undefined,
  // A client has many messages under way, and the data may be a string. The pattern must stay last.
  scope(args) {
    if (!(args.at(-2) instanceof MessageScope)) args.splice(-1, 0, new MessageScope());
    return args.at(-2);
  },
  refusal: toRefusal,
  filter: new WsRefusalFilter(),
};

/** ws forgets the request that opened a socket, and with it the forwarded address, so we note it. */
export function recordHandshakes(adapter: unknown): void {
  const registry = (adapter as { wsServersRegistry?: Map<number, EventEmitter[]> } | null)?.wsServersRegistry;
  for (const server of [...(registry?.values() ?? [])].flat()) {
    server.prependListener('connection', (client: object, { socket, headers }: IncomingMessage) => {
      handshakes.set(client, { address: socket.remoteAddress, headers });
    });
  }
}
