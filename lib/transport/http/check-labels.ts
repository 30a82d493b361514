import type { ParsedLimit } from '../../config/parse-limit.js';
import { DRAFT_12 } from '../../guard/request/response/drafts.js';
import { labelOf } from '../../guard/request/response/labels.js';
import type { RouteLimit } from '../../guard/request/route/route-limit.js';

type Listed = Pick<RouteLimit, 'label' | 'place' | 'rule'>;

/** Draft 12 forbids two items for one policy in a header. A route's headers list the middleware's limits too. */
export function checkLabels(ofRoute: readonly RouteLimit[], ofMiddleware: readonly ParsedLimit[]): void {
  const labelled = ofMiddleware.map((limit) => ({ ...limit, label: labelOf(limit.rule.name) }));
  const listed: Listed[] = [...labelled, ...ofRoute].filter(({ rule }) => !rule.dryRun);

  const byPolicy = new Map<string, Listed>();
  for (const limit of listed) {
    const policy = DRAFT_12.policyOf(limit.label);
    const other = byPolicy.get(policy);
    if (other && other.rule.tag !== limit.rule.tag) {
      throw new TypeError(
        `${limit.place}: with headers: 'draft-12', clients cannot tell ${limit.label} from ${other.label} in ` +
          `${other.place}, because names are compared without regard to case. Give one of them another "name".`,
      );
    }
    byPolicy.set(policy, limit);
  }
}
