import { StreamableFile } from '@nestjs/common';
import { hasBasicAuthorization, hasPasswordField } from '../../guard/request/callbacks/password.js';
import type { Ending, Transport } from '../../guard/request/transport.js';
import type { AnyRequest } from '../../kinds/options.js';
import { onClose } from '../on-close.js';
import { hasUnreadBody, holdInput } from './hold-input.js';
import { beforeHeaders, connectionOf, hasLeft, ifOpen, onOutcome, onResponseEnd, rawOf } from './response.js';

export const httpEnding: Ending = {
  onEnd: ([req, res], listener) => onResponseEnd(req, rawOf(res), listener),
  answersWithResult: () => false,
};

export const http: Transport = {
  hasGuards: true,
  request: ([req]) => req,
  origin: ([req]) => req,
  hasPassword: ([req]) => hasPassword(req),
  response: ([, res]) => ifOpen(res),
  scope: ([req]) => req,
  hasLeft: ([req]) => hasLeft(req),
  // Not the response's event: a pipelined request's response has no socket yet.
  onLeave: ([req], listener) => onClose(connectionOf(req), 'close', listener),
  send: undefined,

  input: {
    hold: ([req]) => holdInput(req),
    hasUnreadBody: ([req]) => hasUnreadBody(req.raw ?? req),
  },
  status: {
    isShared: false,
    onOutcome: ([req, res], listener) => onOutcome(req, rawOf(res), listener),
    onSend([req, res], listener) {
      const response = rawOf(res);
      beforeHeaders(response, () => listener(response.statusCode));
      // Node writes no headers to a client that has left.
      onOutcome(req, response, (status) => status !== undefined && listener(status));
    },
  },
  ending: httpEnding,
  quirks: { copiesArgs: true },
};

/** For a handler that leaves the response to Nest. Its slots are free before a result is sent that is no stream. */
export const httpWithResult: Transport = {
  ...http,
  ending: { ...httpEnding, answersWithResult: () => true },
  streams: {
    holdResult(args, result, hold) {
      if (isStream(result)) httpEnding.onEnd(args, hold());
      return result;
    },
  },
};

function hasPassword(req: AnyRequest): boolean {
  if (hasBasicAuthorization(req.headers) || hasPasswordField(req.body) || hasPasswordField(req.params)) return true;
  // Express parses the query each time that it is read.
  return req.url.includes('?') && hasPasswordField(req.query);
}

function isStream(result: unknown): boolean {
  if (typeof result !== 'object' || result === null) return false;
  return result instanceof StreamableFile || result instanceof Response || Symbol.asyncIterator in result;
}
