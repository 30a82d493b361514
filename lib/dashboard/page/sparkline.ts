import type { Traffic } from '../protocol.js';
import { refusedTops } from './traffic.js';

const SVG = 'http://www.w3.org/2000/svg';
const HEIGHT = 24;

/** The plot in small, for a list. */
export function sparkline(traffic: Traffic): SVGElement {
  const tops = refusedTops(traffic);
  const highest = Math.max(1, ...tops, ...traffic.admitted);
  const bars = (counts: number[], style: string): SVGElement => {
    const lines = counts.map((count, minute) => `M${minute + 0.5} ${HEIGHT}v${(-HEIGHT * count) / highest}`);
    return svgElement('path', { d: lines.join(''), class: style });
  };
  const viewBox = `0 0 ${tops.length} ${HEIGHT}`;
  const svg = svgElement('svg', { viewBox, class: 'sparkline', 'aria-hidden': 'true' });
  svg.append(bars(tops, 'refused-bars'), bars(traffic.admitted, 'admitted-bars'));
  return svg;
}

function svgElement(tag: string, attributes: Record<string, string>): SVGElement {
  const made = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
