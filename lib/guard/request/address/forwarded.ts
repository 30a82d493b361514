import parseForwarded from 'forwarded-parse';
import { bareAddress } from '../../../core/address.js';

/** The address in each element of a `Forwarded` header (RFC 7239), or 'unknown'. */
export function forwardedAddresses(header: string): string[] {
  return elementsOf(header).map((element) => bareAddress(addressIn(element)) ?? 'unknown');
}

/** Reads from the right, so that a client's broken element cannot hide those that our proxies added after it. */
function elementsOf(header: string): string[] {
  const elements: string[] = [];
  let [element, isQuoted] = ['', false];
  for (const piece of header.split(',').reverse()) {
    element = isQuoted ? `${piece},${element}` : piece;
    const quotes = piece.replace(/\\./g, '').split('"').length - 1;
    if (quotes % 2 === 1) isQuoted = !isQuoted;
    if (!isQuoted) elements.push(element);
  }
  if (isQuoted) elements.push(element);
  return elements.reverse();
}

function addressIn(element: string): string | undefined {
  // The RFC wants quotes around IPv6 addresses and ports, but proxies set up by hand often leave them out.
  if (!element.includes('"')) return /(?:^|;) *for=([^;]*)/i.exec(element)?.[1];
  try {
    return parseForwarded(element.trim())[0].for;
  } catch {
    return undefined;
  }
}
