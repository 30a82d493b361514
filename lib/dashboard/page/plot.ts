import uPlot from 'uplot';
import type { Traffic } from '../protocol.js';
import { element } from './dom.js';
import { formatClock, formatNumber } from './format.js';
import { MINUTE_MS, refusedTops, sum } from './traffic.js';

const HEIGHT = 170;
const WHOLE_STEPS = Array.from({ length: 10 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();
const TIME_STEPS = [5, 10, 15, 20, 30].map((minutes) => minutes * MINUTE_MS);

/** A bar for each minute, with the refused requests on top of the allowed ones. */
export class TrafficPlot {
  private readonly plot: uPlot;
  private readonly legend = element('p', { class: 'legend' });
  private traffic: Traffic | undefined;

  constructor(private readonly container: HTMLElement) {
    container.append(this.legend);
    this.plot = new uPlot(this.options(), [[], [], []], container);
    new ResizeObserver(() => this.fit()).observe(container);
    matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => this.plot.redraw());
  }

  show(traffic: Traffic): void {
    this.traffic = traffic;
    const times = traffic.admitted.map((_, minute) => traffic.startsAt + minute * MINUTE_MS);
    this.plot.setData([times, refusedTops(traffic), traffic.admitted]);
    const totals = `${formatNumber(sum(traffic.admitted))} allowed, ${formatNumber(sum(traffic.refused))} refused`;
    this.container.ariaLabel = `Requests in each minute of the last hour: ${totals}`;
    this.showLegend();
  }

  private fit(): void {
    const width = this.container.clientWidth;
    if (width > 0) this.plot.setSize({ width, height: HEIGHT });
  }

  /** It has the numbers of the minute under the pointer, or else those of the hour. */
  private showLegend(): void {
    if (!this.traffic) return;
    const { admitted, refused, startsAt } = this.traffic;
    const minute = this.plot.cursor.idx ?? undefined;
    const countOf = (counts: number[]): string => formatNumber(minute === undefined ? sum(counts) : counts[minute]);
    this.legend.replaceChildren(
      element('span', { class: 'admitted-key' }, element('b', {}, countOf(admitted)), ' allowed'),
      element('span', { class: 'refused-key' }, element('b', {}, countOf(refused)), ' refused'),
      element(
        'small',
        {},
        minute === undefined ? 'in the last hour' : `at ${formatClock(startsAt + minute * MINUTE_MS)}`,
      ),
    );
  }

  private options(): uPlot.Options {
    const axis = { stroke: color('--muted'), font: '12px system-ui, sans-serif', ticks: { show: false } };
    const compact = new Intl.NumberFormat(undefined, { notation: 'compact' });
    return {
      width: 300,
      height: HEIGHT,
      ms: 1,
      padding: [10, 24, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false, y: false } },
      hooks: { setCursor: [() => this.showLegend()] },
      scales: {
        x: { range: (_, first, last) => [first - MINUTE_MS / 2, last + MINUTE_MS / 2] },
        y: { range: (_, __, highest) => [0, Math.max(4, highest * 1.05)] },
      },
      series: [{}, bars('--refused'), bars('--admitted')],
      axes: [
        {
          ...axis,
          size: 28,
          space: 80,
          incrs: TIME_STEPS,
          grid: { show: false },
          values: (_, all) => all.map(formatClock),
        },
        {
          ...axis,
          size: 44,
          incrs: WHOLE_STEPS,
          grid: { stroke: color('--line'), width: 1 },
          values: (_, all) => all.map(compact.format),
        },
      ],
    };
  }
}

function bars(colorName: string): uPlot.Series {
  return { paths: uPlot.paths.bars!({ size: [0.75] }), fill: color(colorName), width: 0, points: { show: false } };
}

/** It is read at each drawing, so the plot follows light and dark. */
function color(name: string): () => string {
  return () => getComputedStyle(document.documentElement).getPropertyValue(name);
}
