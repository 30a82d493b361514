/** The paths that every middleware lets pass. A segment such as `:tenant` stands for any one segment. */
export class ExemptPaths {
  private readonly exact = new Set<string>();
  private readonly patterns: string[][] = [];

  get isEmpty(): boolean {
    return this.exact.size === 0 && this.patterns.length === 0;
  }

  add(path: string): void {
    const segments = path.split('/');
    if (segments.some(isParameter)) this.patterns.push(segments);
    else this.exact.add(path);
  }

  has(path: string): boolean {
    if (this.exact.has(path)) return true;
    if (this.patterns.length === 0) return false;
    const segments = path.split('/');
    return this.patterns.some((pattern) => matches(pattern, segments));
  }
}

function isParameter(segment: string): boolean {
  return /^:\w+$/.test(segment);
}

function matches(pattern: string[], segments: string[]): boolean {
  if (pattern.length !== segments.length) return false;
  return pattern.every((part, i) => part === segments[i] || (segments[i] !== '' && isParameter(part)));
}
