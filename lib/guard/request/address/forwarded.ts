// Reads the `Forwarded` header of RFC 7239.
import parseForwarded from 'forwarded-parse';
import { bareAddress } from '../../../core/address.js';

/** The address in each element of the header, or 'unknown'. */
export function forwardedAddresses(header: string): string[] {
  return elementsOf(header).map((element) => bareAddress(addressIn(element)) ?? 'unknown');
}

/**
 * Splits the header at the commas that are not in quotes. We read from the right, so that a client's broken element
 * cannot hide those that our proxies added after it.
 */
function elementsOf(header: string): string[] {
  const elements: string[] = [];
  let element = '';
  let isInQuotes = false;
  for (const piece of header.split(',').reverse()) {
    element = isInQuotes ? `${piece},${element}` : piece;
    if (hasOddQuotes(piece)) isInQuotes = !isInQuotes;
    if (!isInQuotes) elements.push(element);
  }
  if (isInQuotes) elements.push(element);
  return elements.reverse();
}

function hasOddQuotes(text: string): boolean {
  const withoutEscapes = text.replace(/\\./g, '');
  const quotes = withoutEscapes.split('"').length - 1;
  return quotes % 2 === 1;
}

function addressIn(element: string): string | undefined {
  // The RFC wants quotes around IPv6 addresses and ports, but proxies set up by hand often leave them out.
  if (!element.includes('"')) return /(?:^|;) *for=(?<address>[^;]*)/i.exec(element)?.groups?.address;
  try {
    const [parameters] = parseForwarded(element.trim());
    return parameters.for;
  } catch {
    return undefined;
  }
}
