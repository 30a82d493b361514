import type { Type } from '@nestjs/common';
import { LimitRegistry } from '../../limiter/limit-registry.js';
import type { Limiter } from '../../limiter/limiter.js';
import { logger } from '../../limiter/logger.js';
import type { Host } from './discovery.js';
import { type Layer, readLayer } from './stack.js';

const MODULE = 'RateLimitModule';

/** Reads the layers of one app, and tells the limiter of each limit in them. */
export class Layers {
  /** The module's `limits`. */
  readonly app: Layer;
  private readonly byClass = new Map<Type, Layer[]>();
  /** The limits that `@RateLimit` can name. */
  private readonly definitions = new LimitRegistry();
  /** The layers that skip limits by name. */
  private readonly skipping: Layer[] = [];

  constructor(private readonly limiter: Limiter) {
    const { limits, definitions } = limiter.settings;
    this.definitions.register(MODULE, definitions);
    this.definitions.register(MODULE, limits);
    this.app = { place: MODULE, limits, skipsAll: false, skips: [] };
  }

  hasRead(type: Type): boolean {
    return this.byClass.has(type);
  }

  /** Base classes come first. An unnamed limit on a base class has a count for each class that extends it. */
  readClass(host: Host): Layer[] {
    const known = this.byClass.get(host.type);
    if (known) return known;

    const layers: Layer[] = [];
    for (let type = host.type; type?.prototype; type = Object.getPrototypeOf(type)) {
      const place = type === host.type ? type.name : `${host.type.name}(${type.name})`;
      layers.unshift(this.read(type, place, `${host.identity} ${layers.length}`));
    }
    this.byClass.set(host.type, layers);
    return layers;
  }

  /** Reads the decorators of one class or method. */
  read(target: object, place: string, identity: string): Layer {
    const layer = readLayer(target, place, identity, this.definitions);
    this.limiter.registry.register(place, layer.limits);
    if (layer.skips.length > 0) this.skipping.push(layer);
    return layer;
  }

  /** This is no error, because the limit may be declared only in some environments. */
  warnOfUnknownSkips(): void {
    for (const { place, skips } of this.skipping) {
      for (const name of skips) {
        if (this.limiter.registry.has(name)) continue;
        logger.warn(`@SkipRateLimit('${name}') on ${place} skips nothing: no limit has that name.`);
      }
    }
  }
}
