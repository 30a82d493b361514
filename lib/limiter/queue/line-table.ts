import { IdMap, idText } from '../../core/id.js';
import type { Demand } from '../../core/operation.js';
import type { Engine } from '../engine.js';
import { Flow, Line } from './line.js';
import type { TaskRunner } from './task-runner.js';

/** The lines and flows that are in use. It makes each when a call needs it, and forgets it when nothing does. */
export class LineTable {
  readonly lines = new IdMap<Line>();
  private readonly flows = new Map<string, Flow>();

  /** @param serve What a line does when it is woken. */
  constructor(
    private readonly engine: Engine,
    private readonly tasks: TaskRunner,
    private readonly serve: (line: Line) => void,
  ) {}

  /** Finds or makes the flow for a call, with a line for each demand. The caller must release it. */
  acquireFlow(demands: readonly Demand[], group: string): Flow {
    // All the demands of a call have the same priority.
    const { priority } = demands[0];
    const name = JSON.stringify([priority, group, demands.map(({ id }) => idText(id))]);
    const flow = this.flows.get(name) ?? this.addFlow(name, demands, group);
    this.retainFlow(flow);
    return flow;
  }

  retainFlow(flow: Flow): void {
    flow.users++;
  }

  releaseFlow(flow: Flow): void {
    flow.users--;
    if (flow.users > 0) return;
    this.flows.delete(flow.name);
    for (const line of flow.lines) line.flows.delete(flow);
  }

  forgetIfUnused(line: Line): void {
    // A line that we have forgotten can still be woken, and by then its id may have a new line.
    const isCurrent = this.lines.get(line.id) === line;
    if (isCurrent && line.flows.size === 0) this.lines.delete(line.id);
  }

  private addFlow(name: string, demands: readonly Demand[], group: string): Flow {
    const lines = demands.map(({ id }) => this.lines.get(id) ?? new Line(id, this.engine, this.tasks, this.serve));
    const flow = new Flow(name, lines, demands[0].priority, group);
    this.flows.set(name, flow);
    for (const line of lines) {
      line.flows.add(flow);
      this.lines.set(line.id, line);
    }
    return flow;
  }
}
