import { once } from 'node:events';
import { IoAdapter } from '@nestjs/platform-socket.io';
import { WsAdapter } from '@nestjs/platform-ws';
import { io } from 'socket.io-client';
import { WebSocket } from 'ws';
import { cleanUp } from './harness.js';
import { until } from './net.mjs';

export const ADAPTERS = [
  ['socket.io', IoAdapter],
  ['ws', WsAdapter],
] as [string, any][];

/** A connected client of either kind. `closed` is the reason or the code, once the socket has closed. */
export async function connectSocket(kind, url, headers = {}) {
  const inbox: any[] = [];
  const isWs = kind === 'ws';
  const socket: any = isWs
    ? new WebSocket(url, { headers })
    : io(url, { extraHeaders: headers, transports: ['websocket'], reconnection: false, forceNew: true });
  const client = {
    inbox,
    closed: undefined,
    send: (event, data = {}) => (isWs ? socket.send(JSON.stringify({ event, data })) : socket.emit(event, data)),
    next: () => until(() => inbox.shift()),
    close: () => socket.close(),
  };
  if (isWs) socket.on('message', (text) => inbox.push(JSON.parse(String(text))));
  else socket.onAny((event, data) => inbox.push({ event, data }));
  socket.on(isWs ? 'close' : 'disconnect', (why) => (client.closed = why));
  cleanUp(client.close);
  await once(socket, isWs ? 'open' : 'connect');
  return client;
}
