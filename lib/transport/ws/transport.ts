import type { IncomingMessage } from 'node:http';
import { parse as parseQuery } from 'node:querystring';
import type { HttpException } from '@nestjs/common';
import type { Args } from '../../guard/nest.js';
import { hasBasicAuthorization, hasPasswordField } from '../../guard/request/callbacks/password.js';
import type { Origin, Transport } from '../../guard/request/transport.js';
import { onClose } from '../on-close.js';
import { sharePause } from '../pause.js';
import { payloadOf } from '../refusal.js';
import { noteCheck } from './message-checks.js';

const WS_OPEN = 1;
const CLOSE_CODES = { tryAgainLater: 1013, policyViolation: 1008 };
const handshakes = new WeakMap<object, Origin & { readonly query: object }>();

class MessageScope {}

/** A gateway's messages: on socket.io, whose clients have a `handshake`, and on ws, whose clients do not. */
export const ws: Transport = {
  hasGuards: true,
  request: (args) => args[0],
  origin([client]) {
    const origin = originOfClient(client);
    if (origin) return origin;
    throw new Error("This WebSocket adapter does not tell a client's address. Give the rate limit a key.");
  },
  // A guard may check the handshake's password for each message.
  hasPassword: ([client, data]) => hasPasswordField(data) || handshakeHasPassword(client),
  response: () => undefined,
  // A client has many messages under way, and the data may be a string. The pattern must stay last.
  scope(args) {
    if (!(args.at(-2) instanceof MessageScope)) args.splice(-1, 0, new MessageScope());
    return args.at(-2);
  },
  hasLeft: ([client]) => client.disconnected ?? client.readyState > WS_OPEN,
  onLeave: ([client], listener) => onClose(client, client.handshake ? 'disconnect' : 'close', listener),
  send(refusal, [client]) {
    if (client.handshake) client.emit('exception', payloadOf(refusal));
    else client.send(JSON.stringify({ event: 'exception', data: payloadOf(refusal) }));
  },

  input: { hold: ([client]) => noteCheck(client) },
  quirks: { skipsDepartedClients: true },
};

/** A gateway's `handleConnection`. The call lasts as long as the socket. */
export const connection: Transport = {
  ...ws,
  hasGuards: false,
  hasPassword: ([client]) => handshakeHasPassword(client),
  scope: (args) => args[0],
  input: { hold: ([client]) => holdMessages(client) },
  ending: {
    onEnd: (args, listener) => void (ws.hasLeft(args) ? listener() : ws.onLeave(args, listener)),
    answersWithResult: () => false,
  },
};

/** The listeners that `handleConnection` adds would miss the messages that come while the connection is checked. */
function holdMessages(client: Args[number]): () => void {
  return sharePause(client, () => (client.handshake ? pauseSocketIo(client) : pauseWs(client)));
}

function pauseSocketIo(client: Args[number]): () => void {
  let held: (() => void)[] | undefined = [];
  client.use((_: unknown, next: () => void) => (held ? held.push(next) : next()));
  return () => {
    for (const next of held!) next();
    held = undefined;
  };
}

function pauseWs(client: Args[number]): () => void {
  client.pause?.();
  return () => client.resume?.();
}

export function disconnect([client]: Args, refusal: HttpException | undefined): void {
  if (refusal) ws.send!(refusal, [client]);
  if (client.handshake) client.disconnect();
  else client.close(refusal?.getStatus() === 400 ? CLOSE_CODES.policyViolation : CLOSE_CODES.tryAgainLater);
}

/** ws forgets the request that opened a socket, and the forwarded address with it. `handleConnection` gets it. */
export function recordHandshake([client, request]: Args): void {
  const { headers, socket, url = '' } = (request ?? {}) as Partial<IncomingMessage>;
  if (!headers || !socket) return;
  const query = parseQuery(url.split('?')[1] ?? '');
  handshakes.set(client, { headers, query, socket: { remoteAddress: socket.remoteAddress } });
}

const handshakePasswords = new WeakMap<object, boolean>();

/** It is searched once, however many messages follow it. */
function handshakeHasPassword(client: Args[number]): boolean {
  if (!handshakePasswords.has(client)) {
    const { headers, query, auth } = client.handshake ?? handshakes.get(client) ?? {};
    handshakePasswords.set(client, hasBasicAuthorization(headers) || hasPasswordField(query) || hasPasswordField(auth));
  }
  return handshakePasswords.get(client)!;
}

export function originOfClient(client: Args[number]): Origin | undefined {
  const handshake = client?.handshake;
  return handshake
    ? { headers: handshake.headers, socket: { remoteAddress: handshake.address } }
    : handshakes.get(client);
}
