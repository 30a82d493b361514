import type { IncomingHttpHeaders } from 'node:http';
import {
  applyDecorators,
  Controller,
  Get,
  HttpStatus,
  Inject,
  Post,
  Req,
  Res,
  SetMetadata,
  type Type,
  UseGuards,
  VERSION_NEUTRAL,
} from '@nestjs/common';
import { SkipLoadShedding, SkipRateLimit } from '../index.js';
import { DashboardCalls } from './calls.js';
import type { DashboardSettings } from './options.js';
import { checkOrigin } from './origin.js';
import { type Reply, sendError, sendPage, sendResult, sendText } from './reply.js';

/** What the requests of Express and Fastify have in common. */
interface Request {
  headers: IncomingHttpHeaders;
  params: { name?: string; '*'?: string };
  body?: unknown;
}

/** It is what `@ApiExcludeController()` does. Swagger may not be installed. */
const HiddenFromSwagger = SetMetadata('swagger/apiExcludeController', [true]);

/** The handlers take the request and write the reply themselves, so no pipe, interceptor or filter changes either. */
export function createController({ path, guards, decorators = [], origin }: DashboardSettings): Type {
  const AppDecorators = applyDecorators(...decorators);

  @Controller({ path, version: VERSION_NEUTRAL })
  @UseGuards(...guards)
  @SkipRateLimit()
  @SkipLoadShedding()
  @HiddenFromSwagger
  class RateLimitDashboardController {
    constructor(@Inject(DashboardCalls) private readonly calls: DashboardCalls) {}

    @Get()
    @AppDecorators
    page(@Req() req: Request, @Res() reply: Reply): void {
      if (req.params['*']) sendText(reply, HttpStatus.NOT_FOUND, 'The dashboard has no such page.');
      else sendPage(reply);
    }

    @Post(':name')
    @AppDecorators
    async call(@Req() req: Request, @Res() reply: Reply): Promise<void> {
      try {
        checkOrigin(req.headers, origin);
        sendResult(reply, await this.calls.answer(req.params.name, req.body, req));
      } catch (error) {
        sendError(reply, error);
      }
    }
  }
  return RateLimitDashboardController;
}

/**
 * Fastify tells a path with a trailing slash from one without, and only a wildcard can route it. Express needs none,
 * and Nest would warn of it there.
 */
export function routeTrailingSlash({ prototype }: Type): void {
  Get(['', '*'])(prototype, 'page', Object.getOwnPropertyDescriptor(prototype, 'page')!);
}
