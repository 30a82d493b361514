// A gateway's client is from socket.io or from ws. This file has all that differs between the two.
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { parse as parseQuery } from 'node:querystring';
import { type HttpException, HttpStatus } from '@nestjs/common';
import type { Args } from '../../guard/nest.js';
import { hasBasicAuthorization, hasPasswordField } from '../../guard/request/callbacks/password.js';
import type { Origin } from '../../guard/request/transport.js';
import { onClose } from '../leaving.js';
import { type Resume, sharePause } from '../pause.js';
import { payloadOf } from '../refusal.js';

export type Client = Args[number];

/** The request that opened a socket, in the form that socket.io keeps it. */
interface Handshake {
  readonly headers: IncomingHttpHeaders;
  readonly query: object;
  readonly address: string | undefined;
  readonly auth?: object;
}

/** The `readyState` of an open client of ws. The higher ones are for closing and closed. */
const WS_OPEN = 1;
const CLOSE_CODES = { tryAgainLater: 1013, policyViolation: 1008 };

const wsHandshakes = new WeakMap<Client, Handshake>();
const handshakePasswords = new WeakMap<Client, boolean>();

function isSocketIo(client: Client): boolean {
  return Boolean(client.handshake);
}

function handshakeOf(client: Client): Handshake | undefined {
  return client?.handshake ?? wsHandshakes.get(client);
}

/** ws forgets the request that opened a socket, and the forwarded address with it. Only `handleConnection` gets it. */
export function recordHandshake(client: Client, request: Partial<IncomingMessage> | undefined): void {
  const { headers, socket, url = '' } = request ?? {};
  if (!headers || !socket) return;
  const [, queryText = ''] = url.split('?');
  wsHandshakes.set(client, { headers, query: parseQuery(queryText), address: socket.remoteAddress });
}

/** Undefined for anything but a gateway's client. */
export function originOfClient(client: Client): Origin | undefined {
  const handshake = handshakeOf(client);
  return handshake && { headers: handshake.headers, socket: { remoteAddress: handshake.address } };
}

/** A handshake is searched once, however many messages follow it. */
export function handshakeHasPassword(client: Client): boolean {
  const known = handshakePasswords.get(client);
  if (known !== undefined) return known;

  const { headers, query, auth } = handshakeOf(client) ?? {};
  const hasPassword = hasBasicAuthorization(headers) || hasPasswordField(query) || hasPasswordField(auth);
  handshakePasswords.set(client, hasPassword);
  return hasPassword;
}

export function hasDisconnected(client: Client): boolean {
  return client.disconnected ?? client.readyState > WS_OPEN;
}

/** Returns a function that stops listening. */
export function onDisconnect(client: Client, listener: () => void): () => void {
  return onClose(client, isSocketIo(client) ? 'disconnect' : 'close', listener);
}

export function sendRefusal(client: Client, refusal: HttpException): void {
  if (isSocketIo(client)) client.emit('exception', payloadOf(refusal));
  else client.send(JSON.stringify({ event: 'exception', data: payloadOf(refusal) }));
}

export function disconnect(client: Client, refusal: HttpException | undefined): void {
  if (refusal) sendRefusal(client, refusal);
  const isBadInput = refusal?.getStatus() === HttpStatus.BAD_REQUEST;
  if (isSocketIo(client)) client.disconnect();
  else client.close(isBadInput ? CLOSE_CODES.policyViolation : CLOSE_CODES.tryAgainLater);
}

/** Pauses the client's messages, until the function that this returns is called. */
export function pauseMessages(client: Client): () => void {
  return sharePause(client, () => (isSocketIo(client) ? pauseSocketIo(client) : pauseWs(client)));
}

/** socket.io has no pause, so we add a middleware that keeps the messages. It cannot be removed afterwards. */
function pauseSocketIo(client: Client): Resume {
  let isPaused = true;
  const held: (() => void)[] = [];
  client.use((_message: unknown, passOn: () => void) => {
    if (isPaused) held.push(passOn);
    else passOn();
  });

  return () => {
    for (const passOn of held) passOn();
    held.length = 0;
    isPaused = false;
  };
}

function pauseWs(client: Client): Resume {
  client.pause?.();
  return () => client.resume?.();
}
