// What the page and the server say to each other. It imports nothing, because both of them compile it.
// Times are milliseconds since 1970. JSON writes Infinity as null, and nothing else here is null.

/** A customer: by the text that support has typed, or by the id of a row in a list. */
export type Customer = { key: string; id?: undefined } | { id: string; key?: undefined };

export interface Numbers {
  capacity?: number;
  rate?: number;
  per?: string;
  scale?: number;
}

export interface Limit {
  name: string;
  kind: 'token' | 'leaky' | 'window' | 'quota' | 'concurrency';
  capacity: number;
  rate?: number;
  per?: string;
  soft?: boolean;
  largestCost?: number;
  dryRun: boolean;
  showKeys: boolean;
  perHandler: boolean;
  hasPlan: boolean;
  countsBy: 'address' | 'key';
}

/** One number for each minute of the last hour, oldest first. */
export interface Traffic {
  name: string;
  startsAt: number;
  admitted: number[];
  refused: number[];
}

export interface Override extends Numbers {
  name: string;
  timeZone?: string;
  anchor?: string;
  soft?: boolean;
  note?: string;
  setAt: number;
  expiresAt?: number;
  /** These are there only if it is for one customer. */
  id?: string;
  keyDigest?: string;
  key?: string;
}

/** What one customer has used of one limit. */
export interface Count {
  name: string;
  id: string;
  key?: string;
  handler?: string;
  used: number;
  blockedMs: number;
  capacity?: number;
  remaining?: number;
}

/** A count, and what the limit would say to the next request. */
export interface Finding extends Count {
  limit: Limit;
  soft: boolean;
  allowed?: boolean;
  reason?: 'exhausted' | 'too-costly' | 'blocked' | 'unavailable';
  retryAfterMs?: number;
  /** Whether the next request would fit if there were no block. */
  hasRoom?: boolean;
  override?: Override;
  overrides: Override[];
  degraded: boolean;
}

/** The first few of a list, and the length of all of it. */
export interface Excerpt<T> {
  items: T[];
  total: number;
}

export interface Health {
  enabled: boolean;
  store: 'memory' | 'redis';
  status: 'up' | 'degraded';
  shedLoad: boolean;
  overload?: { cause: 'cpu' | 'dependency'; routes: string[]; dryRun: boolean };
}

export interface Overview {
  health: Health;
  limits: Limit[];
  /** Only the limits that have had traffic. */
  traffic: Traffic[];
  trafficError?: string;
  overrides: Excerpt<Override>;
}

export interface Ranking {
  startedAt: number;
  ageMs: number;
  busiest: Excerpt<Count>;
  blocked: Excerpt<Count>;
}

export interface Callers {
  /** Of the last scan that has ended. */
  ranking?: Ranking;
  /** How many callers the scan under way has seen. */
  scanned?: number;
}

/** Each is a POST to its name, so that no customer's key is in a URL. */
export interface Reads {
  overview: { input: Record<string, never>; output: Overview };
  callers: { input: { name: string }; output: Callers };
  inspect: { input: Customer; output: Finding[] };
}

/** `found` says whether there was anything to change. */
export interface Changes {
  block: { input: { name: string; for: string } & Customer; output: object };
  unblock: { input: { name: string } & Customer; output: { found: boolean } };
  reset: { input: { name: string } & Customer; output: { found: boolean } };
  resetAll: { input: { name: string }; output: { count: number } };
  override: {
    input: { name: string; numbers: Numbers; for?: string; note?: string } & (Customer | { everyone: true });
    output: object;
  };
  clearOverride: { input: Override; output: { found: boolean } };
}

export type Calls = Reads & Changes;

/** The mark tells our answers from those of the app's guards and filters, which can have any status and any shape. */
export type Answer<T> = { fromDashboard: true } & ({ result: T } | { error: string });
