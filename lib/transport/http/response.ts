// Follows Node's own response, which is behind Express's and Fastify's.
import type { EventEmitter } from 'node:events';
import type { ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import type { Args } from '../../guard/nest.js';
import type { AnyRequest } from '../../kinds/options.js';
import { onClose } from '../on-close.js';

/** Fastify's reply has Node's response as `raw`. Express's response is Node's. */
export function rawOf(reply: AnyRequest): ServerResponse {
  return reply?.raw ?? reply;
}

/** Node's response, if it can still take headers. Headers on it are sent also by a handler that bypasses Fastify. */
export function ifOpen(reply: AnyRequest): ServerResponse | undefined {
  const response = rawOf(reply);
  return typeof response?.setHeader === 'function' && !response.headersSent ? response : undefined;
}

/** In HTTP/2, a client leaves one request by closing its stream. */
export function connectionOf(request: AnyRequest): EventEmitter | undefined {
  const { stream } = request?.raw ?? request ?? {};
  return stream?.session ? stream : request?.socket;
}

export function hasLeft(request: AnyRequest): boolean {
  return request?.socket?.destroyed === true;
}

/** Calls the listener when the status is known, and the headers can still be changed. */
export function beforeHeaders(response: ServerResponse, listener: () => void): void {
  onHeaders(response, listener);
  // Node takes two forms that on-headers does not: a status message that is undefined, and pairs that repeat a name.
  const writeHead = response.writeHead.bind(response) as (...args: Args) => ServerResponse;
  response.writeHead = (...args: Args) => {
    const given = args.filter((arg) => arg !== undefined && arg !== null);
    return writeHead(...given.map((arg) => (Array.isArray(arg?.[0]) ? arg.flat() : arg)));
  };
}

/** Calls the listener once, when the response has been sent or its client has left. */
export function onResponseEnd(
  request: AnyRequest,
  response: ServerResponse,
  listener: (isAnswered: boolean) => void,
): void {
  if (response.writableEnded || hasLeft(request)) return listener(response.writableEnded);
  const end = (isAnswered: boolean): void => {
    stopListening?.();
    response.off('finish', onFinish).off('close', onClosed);
    listener(isAnswered);
  };
  // Under some Lambda adapters, a response finishes before `writableEnded` is set, and never closes.
  const onFinish = (): void => end(true);
  const onClosed = (): void => end(response.writableEnded);
  // A pipelined response has no socket yet, so it would not hear that close.
  const stopListening = response.socket ? undefined : onClose(connectionOf(request), 'close', onClosed);
  // A piped stream adds so many listeners that ours could make Node warn of a leak.
  response.setMaxListeners(response.getMaxListeners() && response.getMaxListeners() + 1);
  response.on('finish', onFinish).on('close', onClosed);
}

/** Reports the status when the app has answered. If the client leaves before that, it first reports none. */
export function onOutcome(request: AnyRequest, response: ServerResponse, listener: (status?: number) => void): void {
  onResponseEnd(request, response, (isAnswered) => {
    if (isAnswered) return listener(response.statusCode);
    onLateAnswer(response, () => listener(response.statusCode));
    listener();
  });
}

/** Node has no event for an answer to a client that has left, so we wrap `end`. */
export function onLateAnswer(response: ServerResponse, listener: () => void): void {
  const end = response.end.bind(response) as (...args: Args) => ServerResponse;
  response.end = (...args: Args) => {
    listener();
    return end(...args);
  };
}
