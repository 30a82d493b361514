// Puts a customer's state into one sentence, and picks the action that fits it.
import type { Finding } from '../protocol.js';
import { capitalized, quoted } from './describe.js';
import { formatEnd, formatNumber } from './format.js';
import { usageText } from './usage.js';

export type Remedy = 'unblock' | 'override' | 'clearOverride';

export interface Verdict {
  tone: 'refused' | 'fine' | 'unsure';
  sentence: string;
  /** What else support must know before they answer. */
  cautions: string[];
  /** The one that the sentence is about. */
  finding?: Finding;
  remedy?: Remedy;
}

const ASK_FOR_MORE = 'If they still get errors, look up their IP address and their other keys too.';

/** @param wasInUse Whether an earlier answer has found this customer, so that the spelling is right. */
export function verdictOn(who: string, findings: Finding[], now: number = Date.now(), wasInUse = false): Verdict {
  const refusals = findings.filter(isRefusing).sort((a, b) => compare(b.retryAfterMs, a.retryAfterMs));
  const verdict = refusals.length > 0 ? refusedVerdict(who, refusals, now) : otherVerdict(who, findings, wasInUse);
  if (findings.some(({ degraded }) => degraded)) {
    verdict.cautions.push('Redis is down, so this is only what one server knows. The others may decide differently.');
  }
  return { ...verdict, sentence: capitalized(verdict.sentence) };
}

export function isRefusing({ allowed, limit }: Finding): boolean {
  return allowed === false && !limit.dryRun;
}

/** Whether there is anything to say of this limit. */
export function isInUse({ used, blockedMs, allowed, overrides }: Finding): boolean {
  return used > 0 || blockedMs > 0 || allowed === false || overrides.length > 0;
}

/** @param refusals The one that lasts longest comes first. */
function refusedVerdict(who: string, refusals: Finding[], now: number): Verdict {
  const [finding, ...others] = refusals;
  const cautions = finding.reason === 'blocked' ? cautionsOnUnblock(finding) : [];
  if (others.length > 0) cautions.push(`They are also refused by ${others.map(placeOf).join(' and ')}: see below.`);
  const sentence = `${who} ${whyRefused(finding, now)}.`;
  return { tone: 'refused', sentence, cautions, finding, remedy: remedyFor(finding) };
}

function whyRefused(finding: Finding, now: number): string {
  const { reason, limit, blockedMs } = finding;
  const place = placeOf(finding);
  if (reason === 'unavailable') return `is refused by ${place} until Redis is back`;
  if (reason === 'blocked') return `is blocked by ${place} until ${formatEnd(blockedMs, now)}`;
  const refused = `is refused by ${place} ${untilWhen(finding, now)}`;
  if (isShutByOverride(finding)) return `${refused}, because a custom limit allows them too little for one request`;
  if (reason === 'too-costly') return `${refused}, because one request needs more than they are allowed`;
  // In an outage, each server has only a share of the capacity.
  if (finding.degraded) return `${refused}, because they have used all that one server allows while Redis is down`;
  const share = usageText(finding);
  if (limit.kind === 'concurrency') return `${refused}, because they have ${share} requests running`;
  return `${refused}, because they have used ${share}`;
}

function untilWhen({ limit, reason, retryAfterMs = Infinity }: Finding, now: number): string {
  if (retryAfterMs === Infinity) return 'until the limit is changed';
  if (limit.kind === 'concurrency' && reason === 'exhausted') return 'until one of their requests ends';
  return `until ${formatEnd(retryAfterMs, now)}`;
}

export function cautionsOnUnblock(finding: Finding): string[] {
  const { hasRoom, degraded } = finding;
  // In an outage, nobody can unblock them.
  if (hasRoom === true || degraded) return [];
  if (hasRoom === undefined)
    return ['Their plan is not known here. If they have used it up, unblocking will not help.'];
  const share = usageText(finding);
  return [
    `Unblocking alone will not help yet, because they have used ${share}. Also reset their use, or change their limit.`,
  ];
}

function remedyFor(finding: Finding): Remedy | undefined {
  if (finding.degraded) return undefined;
  if (finding.reason === 'blocked') return 'unblock';
  // One customer's ticket is no reason to remove what is for everyone.
  return isShutByOverride(finding) && finding.override?.id !== undefined ? 'clearOverride' : 'override';
}

function isShutByOverride({ override, reason, capacity }: Finding): boolean {
  return override !== undefined && (reason === 'too-costly' || capacity === 0);
}

function otherVerdict(who: string, findings: Finding[], wasInUse: boolean): Verdict {
  const unknown = findings.find(({ allowed, used, limit }) => allowed === undefined && used > 0 && !limit.dryRun);
  if (unknown) {
    const sentence =
      `${who} has used ${formatNumber(unknown.used)} of ${placeOf(unknown)}, ` +
      'and is refused if their plan allows no more than that.';
    return { tone: 'unsure', sentence, cautions: ['Their plan is not known here, so please look it up.'] };
  }
  const tight = findings.filter(mayRefuseCostlyRequest).sort((a, b) => compare(shareLeft(a), shareLeft(b)));
  if (tight.length > 0 && isInUse(tight[0])) return tightVerdict(who, tight);
  const cautions = [...tight.map(warnOfCost), ASK_FOR_MORE];
  if (wasInUse || findings.some(isInUse)) {
    return { tone: 'fine', sentence: `${who} is not refused by any limit right now.`, cautions };
  }
  const sentence = `${who} has no recent use, so no limit is refusing them.`;
  return { tone: 'unsure', sentence, cautions: ['Check the spelling: capital letters matter.', ...cautions] };
}

/** A finding answers for a request of the usual cost, but other requests may cost more. */
function mayRefuseCostlyRequest({ allowed, soft, limit, remaining = Infinity }: Finding): boolean {
  const { largestCost = 0, dryRun } = limit;
  return allowed === true && !soft && !dryRun && remaining < largestCost;
}

function shareLeft({ remaining, capacity }: Finding): number {
  return remaining! / capacity!;
}

/** @param tight The one with the least room comes first. */
function tightVerdict(who: string, [finding, ...others]: Finding[]): Verdict {
  const left = `${formatNumber(finding.remaining!)} of ${formatNumber(finding.capacity!)} left in ${placeOf(finding)}`;
  const sentence = `${who} has ${left}, so a request that needs more than that is refused.`;
  const cautions = [...others.map(warnOfCost), ASK_FOR_MORE];
  return { tone: 'unsure', sentence, cautions, finding, remedy: remedyFor(finding) };
}

function warnOfCost(finding: Finding): string {
  return `A request that needs more than ${formatNumber(finding.remaining!)} of ${placeOf(finding)} is refused.`;
}

function placeOf({ name, handler }: Finding): string {
  return `the ${quoted(name)} limit${handler ? ` on ${handler}` : ''}`;
}

function compare(a: number = Infinity, b: number = Infinity): number {
  return Number(a > b) - Number(a < b);
}
