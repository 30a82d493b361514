import { isIP, isIPv4 } from 'node:net';
import ipaddr from 'ipaddr.js';

const MAPPED = '::ffff:';

/** The IP address in `text` without its port, brackets and zone, or undefined if there is none. */
export function bareAddress(text: unknown): string | undefined {
  if (typeof text !== 'string') return undefined;
  // Nearly every address is IPv4, as it is or as a dual-stack socket reports it.
  const plain = text.startsWith(MAPPED) ? text.slice(MAPPED.length) : text;
  if (isIPv4(plain)) return plain;
  const trimmed = text.trim();
  // A port can be hidden behind a name, as in `192.0.2.1:_p`. Eight groups and a ninth are IPv6 with a port.
  const host =
    /^((?:\w+:){7}\w+):\d+$/.exec(trimmed)?.[1] ??
    /^\[(.+)\](?::[\w.-]+)?$/.exec(trimmed)?.[1] ??
    /^([^.]*\.[^:]*):[\w.-]+$/.exec(trimmed)?.[1] ??
    trimmed;
  const [address] = host.split('%', 1);
  return isIP(address) ? address : undefined;
}

/** One text for all the addresses of one client. All invalid addresses count as one client. */
export function clientOf(text: unknown, ipv6Subnet: number): string {
  const address = bareAddress(text);
  if (address === undefined) return 'unknown';
  if (!address.includes(':')) return address;
  const parsed = ipaddr.process(address);
  if (parsed.kind() === 'ipv4') return parsed.toString();
  // These ranges carry IPv4 clients, so one subnet there would hold all of them. Teredo inverts the address.
  const range = parsed.range();
  const lastBytes = parsed.toByteArray().slice(-4);
  if (range === 'teredo') return lastBytes.map((byte) => 255 - byte).join('.');
  if (range === 'rfc6052' || range === 'rfc6145') return parsed.toString();
  return ipaddr.IPv6.networkAddressFromCIDR(`${address}/${ipv6Subnet}`).toString();
}
