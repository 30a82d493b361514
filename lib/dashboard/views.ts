// Turns what the service gives into what the page is sent.
import type {
  CallerState,
  DeclaredLimit,
  Inspection,
  LimitStats,
  RateLimitHealth,
  RateLimitOverride,
} from '../index.js';
import type { Count, Finding, Health, Limit, Override, Traffic } from './protocol.js';

export function toHealth({ enabled, store, status, shedLoad, overload }: RateLimitHealth): Health {
  return { enabled, store, status, shedLoad, overload };
}

export function toLimit(limit: DeclaredLimit): Limit {
  const { name, kind, capacity, rate, per, soft, largestCost, dryRun, showKeys, perHandler, hasPlan, countsBy } = limit;
  return { name, kind, capacity, rate, per, soft, largestCost, dryRun, showKeys, perHandler, hasPlan, countsBy };
}

export function toTraffic({ name, minutes }: LimitStats): Traffic {
  return {
    name,
    startsAt: minutes[0].at.getTime(),
    admitted: minutes.map(({ admitted }) => admitted),
    refused: minutes.map(({ refused }) => refused),
  };
}

export function toOverride(override: RateLimitOverride): Override {
  const { name, per, timeZone, note, key, keyDigest } = override;
  return {
    name,
    capacity: toNumber(override.capacity),
    rate: toNumber(override.rate),
    scale: toNumber(override.scale),
    per,
    timeZone: timeZone ?? undefined,
    anchor: override.anchor ? new Date(override.anchor).toISOString() : undefined,
    soft: override.soft === undefined ? undefined : override.soft === true,
    note,
    setAt: override.setAt.getTime(),
    expiresAt: override.expiresAt?.getTime(),
    id: override.id?.toString(),
    keyDigest,
    key,
  };
}

export function toCount({ name, id, key, handler, used, blockedMs, capacity, remaining }: CallerState): Count {
  return { name, id: id.toString(), key, handler, used, blockedMs, capacity, remaining };
}

export function toFinding(inspection: Inspection, limit: Limit): Finding {
  const { soft, allowed, reason, retryAfterMs, hasRoom, override, overrides, degraded } = inspection;
  return {
    ...toCount(inspection),
    limit,
    soft,
    allowed,
    reason,
    retryAfterMs,
    hasRoom,
    override: override && toOverride(override),
    overrides: overrides.map(toOverride),
    degraded,
  };
}

function toNumber(value: number | string | undefined): number | undefined {
  return value === undefined ? undefined : Number(value);
}
