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
  const host = /^\[(.+)\](?::\d+)?$/.exec(trimmed)?.[1] ?? /^([^.]*\.[^:]*):\d+$/.exec(trimmed)?.[1] ?? trimmed;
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
  return ipaddr.IPv6.networkAddressFromCIDR(`${address}/${ipv6Subnet}`).toString();
}
