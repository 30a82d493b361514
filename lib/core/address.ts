// Reads IP addresses as proxies write them, and says which of them are one client.
import { isIP, isIPv4 } from 'node:net';
import ipaddr from 'ipaddr.js';

/** A dual-stack socket writes this in front of an IPv4 address. */
const MAPPED_IPV4_PREFIX = '::ffff:';
const IPV4_BYTES = 4;

// A proxy may write a name in place of the port, to hide it: `192.0.2.1:_p`.
/** `2001:db8:0:0:0:0:0:1:443`. IPv6 has eight groups, so a ninth is a port. */
const FULL_IPV6_WITH_PORT = /^(?<host>(?:\w+:){7}\w+):\d+$/;
/** `[2001:db8::1]` or `[2001:db8::1]:443`. */
const IN_BRACKETS = /^\[(?<host>.+)\](?::[\w.-]+)?$/;
/** `192.0.2.1:443`. */
const IPV4_WITH_PORT = /^(?<host>[^.]*\.[^:]*):[\w.-]+$/;

/** The IP address in `text` without its port, brackets and zone, or undefined if there is none. */
export function bareAddress(text: unknown): string | undefined {
  if (typeof text !== 'string') return undefined;

  // Nearly every address is IPv4, so we try that first.
  const unmapped = text.startsWith(MAPPED_IPV4_PREFIX) ? text.slice(MAPPED_IPV4_PREFIX.length) : text;
  if (isIPv4(unmapped)) return unmapped;

  // A zone follows a percent sign, as in `fe80::1%eth0`.
  const [address] = withoutPort(text.trim()).split('%', 1);
  return isIP(address) ? address : undefined;
}

function withoutPort(text: string): string {
  const match = FULL_IPV6_WITH_PORT.exec(text) ?? IN_BRACKETS.exec(text) ?? IPV4_WITH_PORT.exec(text);
  return match?.groups?.host ?? text;
}

/** One text for all the addresses of one client. All invalid addresses count as one client. */
export function clientOf(text: unknown, ipv6Subnet: number): string {
  const address = bareAddress(text);
  if (address === undefined) return 'unknown';
  if (!address.includes(':')) return address;

  const parsed = ipaddr.process(address);
  if (parsed.kind() === 'ipv4') return parsed.toString();

  // These three ranges carry IPv4 clients, so one subnet there would hold all of them.
  const range = parsed.range();
  if (range === 'teredo') return teredoClient(parsed.toByteArray());
  if (range === 'rfc6052' || range === 'rfc6145') return parsed.toString();

  return ipaddr.IPv6.networkAddressFromCIDR(`${address}/${ipv6Subnet}`).toString();
}

/** A Teredo address ends with its client's IPv4 address, with every bit inverted. */
function teredoClient(bytes: number[]): string {
  const inverted = bytes.slice(-IPV4_BYTES);
  return inverted.map((byte) => 255 - byte).join('.');
}
