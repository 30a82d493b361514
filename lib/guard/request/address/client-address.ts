import type { IncomingHttpHeaders } from 'node:http';
import type { ProxySettings, Trust } from '../../../config/proxies.js';
import { bareAddress } from '../../../core/address.js';
import { logOnce } from '../../../limiter/logger.js';
import type { Origin } from '../transport.js';
import { forwardedAddresses } from './forwarded.js';
import { EVERY_HOP_IS_TRUSTED, trustsEveryHop } from './trusted-hops.js';

const FORWARDING_HEADERS = ['x-forwarded-for', 'forwarded', 'x-real-ip'];
/** From this length, it costs more to read a forwarding header again than to remember the result. */
const LONG_HEADER = 200;
/** How much of a header a log line shows. */
const LONGEST_QUOTE = 200;
const MERGED = 'so different clients may be counted as one';

/** Finds the client's address, in the same way on every transport, and logs a setting that merges clients. */
export class ClientAddresses {
  private readonly header: string;
  private hasCheckedFramework = false;
  /** By a request's headers. Each of its GraphQL fields, or each message on its socket, asks again. */
  private readonly remembered = new WeakMap<IncomingHttpHeaders, string | undefined>();

  constructor(private readonly settings: ProxySettings) {
    this.header = settings.addressHeader ?? 'x-forwarded-for';
  }

  of(origin: Origin): string | undefined {
    const { headers } = origin;
    const headerLength = headers?.[this.header]?.length ?? 0;
    if (!headers || headerLength < LONG_HEADER) return this.find(origin);
    if (!this.remembered.has(headers)) this.remembered.set(headers, this.find(origin));
    return this.remembered.get(headers);
  }

  private find(origin: Origin): string | undefined {
    const { trust, addressHeader } = this.settings;
    const address = trust && origin.socket ? this.behindProxies(origin, trust) : this.fromFramework(origin);
    if (address === undefined && !origin.socket?.destroyed) {
      const advice = 'On a Unix socket, set "trustProxy". In GraphQL, put the real request in the context as "req".';
      this.report('no address', `A request has no address, ${MERGED}. ${advice}`, origin);
    }
    if (trust && !addressHeader) this.checkRealIp(origin);
    return address;
  }

  /** The module has no `trustProxy`, so we take the address that the HTTP framework gives. */
  private fromFramework(origin: Origin): string | undefined {
    const { headers, socket } = origin;
    const address = origin.ip ?? socket?.remoteAddress;
    const isForwarded = headers?.['x-forwarded-for'] ?? headers?.forwarded ?? headers?.['x-real-ip'];
    if (headers?.['x-forwarded-for']) this.checkFramework(origin);
    // `ips` comes last, because Express computes it anew each time.
    if (isForwarded && address === socket?.remoteAddress && !origin.ips?.length) {
      const advice = 'If the app is behind a proxy, set "trustProxy". If not, set it to 0.';
      this.report('no proxy', `A request was forwarded, but no proxy is trusted, ${MERGED}. ${advice}`, origin);
    }
    return address;
  }

  /** Logs a framework that trusts every hop. The boot has checked that only if some limit has no `key`. */
  private checkFramework(origin: Origin): void {
    if (this.hasCheckedFramework) return;
    // A handshake, or the middleware's request on Fastify, is not the framework's own.
    if (origin.ips === undefined) return;
    this.hasCheckedFramework = true;
    if (trustsEveryHop(Object.getPrototypeOf(origin))) this.report('every hop', EVERY_HOP_IS_TRUSTED, origin);
  }

  /** Walks back from our own socket through the header's list, as far as the proxies are trusted. */
  private behindProxies(origin: Origin, trust: Trust): string | undefined {
    const peer = peerOf(origin);
    if (peer === undefined) return undefined;
    const hops = this.hopsIn(origin.headers);

    let address = peer;
    let hopsBack = 0;
    while (hopsBack < hops.length && trust(address, hopsBack)) {
      hopsBack++;
      address = hops[hops.length - hopsBack];
    }

    const foundNoClient = trust(address, hopsBack) || !bareAddress(address);
    const isPeerUntrusted = hopsBack === 0 && hops.length > 0;
    if (foundNoClient) {
      const problem = hops.length === 0 ? 'is missing' : 'has no address of a client';
      const advice =
        'Set "addressHeader" to the header that your proxy writes, and check "trustProxy". ' +
        'Ignore this if the request did not come through the proxy, as with a health check.';
      this.report(problem, `The header ${this.header} ${problem}, ${MERGED}. ${advice}`, origin);
    } else if (isPeerUntrusted && this.settings.hasProxies) {
      const advice = 'If that is your proxy, add it to "trustProxy".';
      this.report('not trusted', `A request was forwarded by ${peer}, ${MERGED}. ${advice}`, origin);
    }
    return address;
  }

  private hopsIn(headers: IncomingHttpHeaders = {}): string[] {
    const value = String(headers[this.header] ?? '');
    if (!value) return [];
    if (this.header === 'forwarded') return forwardedAddresses(value);
    // CloudFront adds the port with no brackets, so it could pass for the end of an IPv6 address.
    const list = this.header === 'cloudfront-viewer-address' ? value.replace(/:\d+$/, '') : value;
    return list.split(/[\s,]+/).filter(Boolean);
  }

  /** A proxy that sets only X-Real-IP passes on whatever X-Forwarded-For the client has written. */
  private checkRealIp(origin: Origin): void {
    if (!this.settings.hasProxies) return;
    const realIp = bareAddress(origin.headers?.['x-real-ip']);
    if (!realIp) return;
    const hops = this.hopsIn(origin.headers).map(bareAddress);
    if (hops.length === 0 || hops.includes(realIp)) return;

    const advice = `If your proxy sets only x-real-ip, any client can choose its address: set "addressHeader" to it.`;
    this.report('two addresses', `A request's x-real-ip is not in its x-forwarded-for. ${advice}`, origin);
  }

  private report(topic: string, message: string, { headers = {} }: Origin): void {
    logOnce('error', this, topic, () => {
      const names = [...new Set([this.header, ...FORWARDING_HEADERS])].filter((name) => headers[name]);
      const quote = (name: string): string => String(headers[name]).slice(0, LONGEST_QUOTE);
      const shown = Object.fromEntries(names.map((name) => [name, quote(name)]));
      return `${message} The request had: ${JSON.stringify(shown)}`;
    });
  }
}

/** A Unix socket has no address at either end, and its peer is on this machine. A closed socket has none either. */
function peerOf({ socket = {} }: Origin): string | undefined {
  const isUnixSocket = !socket.localAddress && !socket.destroyed;
  return socket.remoteAddress ?? (isUnixSocket ? '127.0.0.1' : undefined);
}
