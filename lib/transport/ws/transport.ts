import type { Args } from '../../guard/nest.js';
import { hasPasswordField } from '../../guard/request/callbacks/password.js';
import type { Transport } from '../../guard/request/transport.js';
import { whenLeft } from '../../guard/request/when-left.js';
import {
  handshakeHasPassword,
  hasDisconnected,
  onDisconnect,
  originOfClient,
  pauseMessages,
  sendRefusal,
} from './client.js';
import { beginCheck } from './message-checks.js';

/** A gateway's messages. A handler's arguments begin with the client and the data, and end with the pattern. */
export const ws: Transport = {
  hasGuards: true,
  request: ([client]) => client,
  origin([client]) {
    const origin = originOfClient(client);
    if (origin) return origin;
    throw new Error("This WebSocket adapter does not tell a client's address. Give the rate limit a key.");
  },
  // A guard may check the handshake's password for each message.
  hasPassword: ([client, data]) => hasPasswordField(data) || handshakeHasPassword(client),
  response: () => undefined,
  scope: ensureMessageScope,
  hasLeft: ([client]) => hasDisconnected(client),
  onLeave: ([client], listener) => onDisconnect(client, listener),
  send: (refusal, [client]) => sendRefusal(client, refusal),

  // Only the client's disconnect is paused. Its other messages go on.
  input: { pause: ([client]) => beginCheck(client) },
  quirks: { skipsDepartedClients: true },
};

/** A gateway's `handleConnection`. The call lasts as long as the socket. */
export const wsConnection: Transport = {
  ...ws,
  hasGuards: false,
  hasPassword: ([client]) => handshakeHasPassword(client),
  scope: ([client]) => client,

  // The listeners that `handleConnection` adds would miss the messages that come while the connection is checked.
  input: { pause: ([client]) => pauseMessages(client) },
  ending: {
    onEnd: (args, listener) => whenLeft(ws, args, listener),
    answersWithResult: () => false,
  },
};

class MessageScope {}

/**
 * No argument belongs to one message alone: a client has many messages under way, and the data may be a string.
 * So we add an argument. It goes next to last, because Nest expects the pattern to be last.
 */
function ensureMessageScope(args: Args): MessageScope {
  const nextToLast = args.at(-2);
  if (nextToLast instanceof MessageScope) return nextToLast;

  const scope = new MessageScope();
  args.splice(-1, 0, scope);
  return scope;
}
