// What differs between the versions of draft-ietf-httpapi-ratelimit-headers that we can follow.
import type { HeaderStyle } from '../../../config/module-options.js';

export interface Draft {
  /** The parameter of `RateLimit` for what is left. */
  readonly remaining: string;
  /** The parameter of `RateLimit` for the seconds until there is more. */
  readonly untilMore: string;
  /** Gives equal text for two labels that a client takes for the same policy. */
  readonly policyOf: (label: string) => string;
}

const DRAFT_10: Draft = { remaining: 'r', untilMore: 't', policyOf: (label) => label };
export const DRAFT_12: Draft = { remaining: 'a', untilMore: 'w', policyOf: (label) => label.toLowerCase() };

/** Undefined if the style has no standard headers. */
export function draftOf(style: HeaderStyle): Draft | undefined {
  if (style === 'standard' || style === 'both') return DRAFT_10;
  return style === 'draft-12' ? DRAFT_12 : undefined;
}
