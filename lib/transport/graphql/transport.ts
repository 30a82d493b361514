import type { Args } from '../../guard/nest.js';
import { hasBasicAuthorization } from '../../guard/request/callbacks/password.js';
import type { Transport } from '../../guard/request/transport.js';
import { pauseInput } from '../http/pause-input.js';
import { hasLeft, onLeave, rawOf } from '../http/request.js';
import { ifOpen, onOutcome } from '../http/response.js';
import { contextOf, hasPasswordArgument, infoOf, originOfField, requestOf, responseOf } from './arguments.js';
import { GraphqlRefusal } from './refusal.js';
import { isSubscription, releasingAtEnd } from './subscription.js';

/** One call of a resolver. All the fields of an operation share one HTTP request and its response. */
export const graphql: Transport = {
  hasGuards: true,
  request: requestOf,
  origin: originOfField,
  hasPassword: (args) => hasBasicAuthorization(requestOf(args)?.headers) || hasPasswordArgument(args),
  response: (args) => ifOpen(responseOf(args)),
  scope: infoOf,
  hasLeft: (args) => hasLeft(requestOf(args)),
  onLeave: (args, listener) => onLeave(requestOf(args), listener),
  send(refusal) {
    throw new GraphqlRefusal(refusal);
  },

  input: { pause: (args) => pauseInput(requestOf(args)) },
  status: {
    isShared: true,
    onOutcome: (args, listener) => onOutcome(requestOf(args), rawOf(responseOf(args)), listener),
  },
  streams: {
    holdResult(args, result, hold) {
      return isSubscription(args, result) ? holdWhileSubscribed(args, result, hold()) : result;
    },
  },
  quirks: { injectedRequest: contextOf },
};

function holdWhileSubscribed(args: Args, stream: AsyncIterable<unknown>, endHold: () => void): AsyncIterable<unknown> {
  const release = (): void => {
    stopListening();
    endHold();
  };
  const stopListening = graphql.onLeave(args, release);
  if (graphql.hasLeft(args)) release();
  return releasingAtEnd(stream, release);
}
