import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import proxyAddr from 'proxy-addr';
import type { ProxySettings, Trust } from '../config/proxies.js';
import { bareAddress } from '../core/address.js';
import { logger } from '../limiter/logger.js';
import { forwardedAddresses } from './forwarded.js';
import { isGrpcCall, originOfCall } from './grpc.js';
import type { Origin } from './transport.js';
import { originOfClient } from './ws.js';

/** Finds the client's address, in the same way on every transport. */
export class ClientAddresses {
  private hasWarned = false;

  constructor(private readonly settings: ProxySettings) {}

  /** For anything that a callback or a handler may have: an HTTP request, a gateway's client, or a gRPC call. */
  ofRequest(req: unknown): string | undefined {
    const origin = isGrpcCall(req) ? originOfCall(req) : (originOfClient(req) ?? (req as Origin | undefined));
    if (origin?.headers) return this.of(origin);
    throw new TypeError("RateLimitService.addressOf takes an HTTP request, a gateway's client, or a gRPC call.");
  }

  of(origin: Origin): string | undefined {
    const { trust, addressHeader } = this.settings;
    if (!trust) return this.withoutProxy(origin);
    const { headers = {}, socket = {} } = origin;
    const from = (header: string): string => follow(header, headers, socket.remoteAddress, trust);
    if (addressHeader) return from(addressHeader);
    if (headers['x-forwarded-for']) return from('x-forwarded-for');
    if (!headers.forwarded || !headers['x-real-ip']) return from(headers.forwarded ? 'forwarded' : 'x-real-ip');
    // If the two differ, the client wrote one of them, and we cannot tell which.
    const address = from('forwarded');
    return bareAddress(address) === bareAddress(from('x-real-ip')) ? address : socket.remoteAddress;
  }

  private withoutProxy(origin: Origin): string | undefined {
    const { headers } = origin;
    const address = origin.ip ?? origin.socket?.remoteAddress;
    const isForwarded =
      !this.hasWarned && (headers?.['x-forwarded-for'] ?? headers?.forwarded ?? headers?.['x-real-ip']);
    // `ips` comes last, because Express computes it anew each time.
    if (isForwarded && address === origin.socket?.remoteAddress && !origin.ips?.length) {
      this.hasWarned = true;
      logger.warn(
        'A request came with a forwarded address, but no proxy is trusted, so all clients of a proxy count as one. ' +
          'If the app is behind one, set "trustProxy" in RateLimitModule. If not, set it to 0.',
      );
    }
    return address;
  }
}

/** Walks back from our own socket through the header's list, as far as the proxies are trusted. */
function follow(header: string, headers: IncomingHttpHeaders, remoteAddress: string | undefined, trust: Trust): string {
  let hops = String(headers[header] ?? '');
  if (header === 'forwarded' && hops) hops = forwardedAddresses(hops).join(',');
  return proxyAddr(
    { headers: { 'x-forwarded-for': hops }, socket: { remoteAddress } } as unknown as IncomingMessage,
    trust,
  );
}
