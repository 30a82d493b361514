import { StreamableFile } from '@nestjs/common';
import { hasBasicAuthorization, hasPasswordField } from '../../guard/request/callbacks/password.js';
import type { Ending, Transport } from '../../guard/request/transport.js';
import type { AnyRequest } from '../../kinds/options.js';
import { hasUnreadBody, pauseInput } from './pause-input.js';
import { hasLeft, onLeave, rawOf } from './request.js';
import { ifOpen, onOutcome, onResponseEnd, onSend } from './response.js';

export const httpEnding: Ending = {
  onEnd: ([req, res], listener) => onResponseEnd(req, rawOf(res), listener),
  answersWithResult: () => false,
};

/** A route on Express or Fastify. A handler's arguments are the request and the response. */
export const http: Transport = {
  hasGuards: true,
  request: ([req]) => req,
  origin: ([req]) => req,
  hasPassword: ([req]) => hasPassword(req),
  response: ([, res]) => ifOpen(res),
  scope: ([req]) => req,
  hasLeft: ([req]) => hasLeft(req),
  onLeave: ([req], listener) => onLeave(req, listener),
  send: undefined,

  input: {
    pause: ([req]) => pauseInput(req),
    hasUnreadBody: ([req]) => hasUnreadBody(rawOf(req)),
  },
  status: {
    isShared: false,
    onOutcome: ([req, res], listener) => onOutcome(req, rawOf(res), listener),
    onSend: ([req, res], listener) => onSend(req, rawOf(res), listener),
  },
  ending: httpEnding,
  quirks: { copiesArgs: true },
};

/** For a handler that leaves the response to Nest. Its slots are freed before its result is sent, unless that is a stream. */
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
  // Express parses the query each time that it is read, so we first look whether there is one.
  return req.url.includes('?') && hasPasswordField(req.query);
}

function isStream(result: unknown): boolean {
  if (typeof result !== 'object' || result === null) return false;
  return result instanceof StreamableFile || result instanceof Response || Symbol.asyncIterator in result;
}
