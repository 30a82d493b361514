import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import type { ModulesContainer } from '@nestjs/core';
import type { Route } from '../../guard/request/route/route.js';
import type { Limiter } from '../../limiter/limiter.js';
import { followDeliveries } from './brokers.js';
import type { RpcServer } from './delivery.js';
import type { EventKeeper } from './event-keeper.js';
import { allowSkipping } from './shared-pattern.js';

/** The app's microservice servers. We follow their deliveries, and end all waits before one of them closes. */
export class Servers {
  private hasServers = false;
  private appDropsEvents = false;
  private closingServers = 0;
  private isAppClosing = false;

  constructor(
    private readonly limiter: Limiter,
    private readonly modules: ModulesContainer,
    private readonly keeper: EventKeeper,
  ) {
    // Early releases of Nest 11 lack this method. `addEventRoute` then stops the boot.
    modules.getRpcTargetRegistry?.<RpcServer>().subscribe((server) => this.add(server));
  }

  addEventRoute({ place, limits, handler }: Route): void {
    if (!this.modules.getRpcTargetRegistry) {
      throw new Error(
        `${place} has a rate limit on events, which needs @nestjs/core and @nestjs/microservices 11.1.4 or later. ` +
          'Earlier releases do not let us see the server, so events would be lost or handled twice. Please upgrade both.',
      );
    }
    if (limits.some(({ dropsEvents }) => dropsEvents)) {
      this.appDropsEvents = true;
      allowSkipping(handler);
    }
  }

  onAppClose(): Promise<void> {
    this.isAppClosing = true;
    return this.endWaits();
  }

  private add(server: RpcServer): void {
    this.hasServers = true;
    const closed = new AbortController();
    followDeliveries(server, closed.signal, () => this.appDropsEvents);

    // A server closes its connection before any lifecycle hook runs. A hook would be too late to answer anybody.
    const close = server.close.bind(server);
    server.close = () => this.closeServer(close, closed);
  }

  private async closeServer(close: () => unknown, closed: AbortController): Promise<unknown> {
    this.closingServers++;
    try {
      await this.endWaits();
      // The server must begin to close first, or its consumer would fetch again what we give back.
      const closing = close();
      closed.abort();
      return await closing;
    } finally {
      this.closingServers--;
      // A server also closes when it gives up connecting, and the rest of the app may go on.
      if (this.closingServers === 0 && !this.isAppClosing) this.limiter.queue.reopen();
    }
  }

  /** Ends every wait, while replies can still be sent. */
  private async endWaits(): Promise<void> {
    this.limiter.queue.close();
    this.keeper.wakeAll();
    if (!this.hasServers && !this.keeper.hasUnfinishedHandlers) return;

    // The events that were waiting need this turn to reach their handlers.
    await nextTurnOfTheLoop();
    await this.keeper.waitForHandlers();
    // Nest sends a reply some ticks after it is known.
    await nextTurnOfTheLoop();
    this.keeper.log.flush();
  }
}
