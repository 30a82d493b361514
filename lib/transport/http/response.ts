// Follows Node's own response, which is behind those of Express and Fastify.
import type { ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import type { Args } from '../../guard/nest.js';
import type { AnyRequest } from '../../kinds/options.js';
import { hasLeft, onLeave, rawOf } from './request.js';

type ResponseMethod = (...args: Args) => ServerResponse;

/** Node's response, if it can still take headers. Headers on it are sent also by a handler that bypasses Fastify. */
export function ifOpen(reply: AnyRequest): ServerResponse | undefined {
  const response: ServerResponse | undefined = rawOf(reply);
  const isOpen = typeof response?.setHeader === 'function' && !response.headersSent;
  return isOpen ? response : undefined;
}

/** Calls the listener when the status is known, and the headers can still be changed. */
export function beforeHeaders(response: ServerResponse, listener: () => void): void {
  onHeaders(response, listener);

  // Node takes two forms that on-headers does not: a status message that is undefined, and pairs that repeat a name.
  const writeHead = response.writeHead.bind(response) as ResponseMethod;
  response.writeHead = (...args: Args) => {
    const given = args.filter((arg) => arg !== undefined && arg !== null);
    return writeHead(...given.map(flattenPairs));
  };
}

function flattenPairs(arg: AnyRequest): unknown {
  const isListOfPairs = Array.isArray(arg[0]);
  return isListOfPairs ? arg.flat() : arg;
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

  // A pipelined response has no socket yet, so it would not hear when that socket closes.
  const stopListening = response.socket ? undefined : onLeave(request, onClosed);
  allowOneMoreListener(response);
  response.on('finish', onFinish).on('close', onClosed);
}

/** A piped stream adds so many listeners that ours could make Node warn of a leak. */
function allowOneMoreListener(response: ServerResponse): void {
  const maxListeners = response.getMaxListeners();
  const isUnlimited = maxListeners === 0;
  if (!isUnlimited) response.setMaxListeners(maxListeners + 1);
}

/** Reports the status when the app has answered. If the client leaves before that, it first reports none. */
export function onOutcome(request: AnyRequest, response: ServerResponse, listener: (status?: number) => void): void {
  onResponseEnd(request, response, (isAnswered) => {
    if (isAnswered) return listener(response.statusCode);
    onLateAnswer(response, () => listener(response.statusCode));
    listener();
  });
}

/** Reports the status as it is sent, and again when the response has ended. */
export function onSend(request: AnyRequest, response: ServerResponse, listener: (status: number) => void): void {
  beforeHeaders(response, () => listener(response.statusCode));
  // Node writes no headers to a client that has left, so the line above is not enough.
  onOutcome(request, response, (status) => {
    if (status !== undefined) listener(status);
  });
}

/** Node has no event for an answer to a client that has left, so we wrap `end`. */
export function onLateAnswer(response: ServerResponse, listener: () => void): void {
  const end = response.end.bind(response) as ResponseMethod;
  response.end = (...args: Args) => {
    listener();
    return end(...args);
  };
}
