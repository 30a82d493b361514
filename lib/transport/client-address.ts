import type { IncomingMessage } from 'node:http';
import proxyAddr from 'proxy-addr';
import { bareAddress } from '../bucket/address.js';
import type { Settings } from '../bucket/settings.js';
import { logger } from '../rate-limit.events.js';
import type { Origin } from './transport.js';

/** Whether the address so many hops from us is a proxy of ours. */
export type Trust = (address: string, hop: number) => boolean;

const MEND = "Give the number of proxies, such as 1, or their addresses, such as ['10.0.0.0/8', 'loopback'].";

export function readTrustProxy(settings: Settings): Trust | undefined {
  const given = settings.get('trustProxy');
  if (given === undefined) return undefined;
  const text = String(given).trim().toLowerCase();
  if (text === 'true') settings.reject('trustProxy', `That would let any client choose its address. ${MEND}`);
  if (text === 'false' || (Array.isArray(given) && given.length === 0)) return () => false;
  if (/^\d+$/.test(text)) return (_, hop) => hop < Number(text);
  try {
    const trusted = proxyAddr.compile(text.split(/[\s,]+/));
    // Some proxies write ports into X-Forwarded-For.
    return (address, hop) => trusted(bareAddress(address) ?? '', hop);
  } catch {
    return settings.reject('trustProxy', MEND);
  }
}

/** Finds the client's address, in the same way on every transport. */
export class ClientAddresses {
  private warned = false;

  constructor(private readonly trust: Trust | undefined) {}

  of(origin: Origin): string | undefined {
    const { headers = {}, socket = {} } = origin;
    if (this.trust) return proxyAddr({ headers, socket } as IncomingMessage, this.trust);
    const address = origin.ip ?? socket.remoteAddress;
    const forwarded = !this.warned && (headers['x-forwarded-for'] ?? headers.forwarded ?? headers['x-real-ip']);
    if (forwarded && address === socket.remoteAddress && !origin.ips?.length) {
      this.warned = true;
      logger.warn(
        'A request came with a forwarded address, but no proxy is trusted, so all clients of a proxy count as one. ' +
          'If the app is behind one, set "trustProxy" in RateLimitModule; if not, set it to 0.',
      );
    }
    return address;
  }
}
