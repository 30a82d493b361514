import type { IncomingHttpHeaders } from 'node:http';
import { ForbiddenException } from '@nestjs/common';

/**
 * Throws if a page on another origin made this request. The app's CORS may allow any header, so we believe only those
 * that a page cannot set. `X-Forwarded-Host` is not one of them.
 */
export function checkOrigin(headers: IncomingHttpHeaders, ownOrigin: string | undefined): void {
  if (isFromOwnOrigin(headers, ownOrigin)) return;
  throw new ForbiddenException(
    'This request seems to come from another site. If a proxy serves the dashboard over plain HTTP, ' +
      'it must pass on the Host header, or the dashboard needs its "origin" option.',
  );
}

function isFromOwnOrigin(headers: IncomingHttpHeaders, ownOrigin: string | undefined): boolean {
  // Browsers send this only over HTTPS, and to localhost.
  const site = headers['sec-fetch-site'];
  if (site !== undefined) return site === 'same-origin';
  // They send an origin with every POST, so a request without one is from no page.
  const { origin } = headers;
  if (origin === undefined || origin === ownOrigin) return true;
  return URL.canParse(origin) && new URL(origin).host === headers.host;
}
