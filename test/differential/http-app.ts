import { Readable } from 'node:stream';
import { text as readText } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  BadRequestException,
  Body,
  Catch,
  Controller,
  Get,
  Header,
  Post,
  Query,
  Redirect,
  Req,
  Res,
  Sse,
  StreamableFile,
  UnauthorizedException,
  UploadedFile,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { FileInterceptor } from '@nestjs/platform-express';
import compression from 'compression';
import { map, of, timeout } from 'rxjs';
import { gate } from '../support/slots.js';

const BOUNDARY = 'boundary';
const json = (body) => ({
  method: 'POST',
  headers: { 'content-type': 'application/json' },
  body: JSON.stringify(body),
});

/** For each kind of request: its path, and how it differs from a plain GET. */
export const REQUESTS = {
  value: () => ({ path: 'value' }),
  head: () => ({ path: 'value', method: 'HEAD' }),
  large: () => ({ path: 'large', headers: { 'accept-encoding': 'gzip' } }),
  fromPage: () => ({ path: 'value', headers: { origin: 'https://shop.example' } }),
  preflight: () => ({
    path: 'echo',
    method: 'OPTIONS',
    headers: { origin: 'https://shop.example', 'access-control-request-method': 'POST' },
  }),
  echo: (text) => ({ path: 'echo', ...json({ text }) }),
  login: (text) => ({ path: 'private', ...json({ password: text }) }),
  member: (text) => ({ path: 'private', ...json({ password: 'right', text }) }),
  invalid: () => ({ path: 'invalid' }),
  crash: () => ({ path: 'crash' }),
  missing: () => ({ path: 'nowhere' }),
  redirect: () => ({ path: 'moved' }),
  observable: () => ({ path: 'observable' }),
  timedOut: () => ({ path: 'timed-out' }),
  file: () => ({ path: 'file', headers: { 'accept-encoding': 'gzip' } }),
  events: () => ({ path: 'events', headers: { origin: 'https://shop.example' } }),
  raw: () => ({ path: 'raw', headers: { origin: 'https://shop.example' } }),
  rawBody: (text) => ({ path: 'raw-body', method: 'POST', headers: { 'content-type': 'text/csv' }, body: `${text}.` }),
  upload: (text) => ({
    path: 'upload',
    method: 'POST',
    headers: { 'content-type': `multipart/form-data; boundary=${BOUNDARY}` },
    body: `--${BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\n${text}\r\n--${BOUNDARY}--\r\n`,
  }),
};

/** An app with a route for each of those. `seen` has what its handlers and its filter got, by the request's id. */
export function httpApp(limited, platform: string) {
  const seen: Record<string, unknown> = {};
  const note = (req, more = {}) => void (seen[req.query.id] = { method: req.method, ip: req.ip, ...more });
  const [inGuard, inHandler] = [gate(), gate()];
  const auth = {
    canActivate(context) {
      const req = context.getArgByIndex(0);
      if (req.body.password !== 'right') throw new UnauthorizedException();
      req.user = { id: 'ann' };
      return true;
    },
  };

  @Controller()
  @limited()
  class Shop {
    @Get('value') @Header('x-app', 'yes') value(@Req() req) {
      note(req);
      return { ok: true };
    }

    @Get('large') large() {
      return 'many words '.repeat(20_000);
    }

    @Post('echo') echo(@Req() req, @Body() body) {
      note(req, { body });
      return body;
    }

    @Post('private') @UseGuards(auth) private(@Req() req) {
      note(req, { user: req.user, body: req.body });
    }

    @Get('invalid') invalid() {
      throw new BadRequestException('no');
    }

    @Get('crash') async crash() {
      throw new Error('broken');
    }

    @Get('moved') @Redirect('/value') moved() {}

    @Get('observable') observable() {
      return of(1, 2, 3);
    }

    @Get('timed-out')
    @UseInterceptors({ intercept: (_, next) => next.handle().pipe(timeout({ first: 1, with: () => of('late') })) })
    async timedOut() {
      // After a stall, one long timer could fire before the timeout. The second of two timers cannot.
      await sleep(10);
      await sleep(10);
    }

    @Get('file') file() {
      return new StreamableFile(Readable.from(Array(50).fill('a line\n'.repeat(100))), { type: 'text/plain' });
    }

    @Sse('events') events() {
      return of(1, 2, 3).pipe(map((data) => ({ data: { data } })));
    }

    @Get('raw') raw(@Res() res) {
      res.hijack?.();
      const response = res.raw ?? res;
      // With no status message, as a proxy passes it on. `compression` would lose these headers by itself.
      if (res.raw) response.writeHead(202, undefined, { 'x-app': 'raw' });
      else response.writeHead(202, { 'x-app': 'raw' });
      response.write('first ');
      setImmediate(() => response.end('last'));
    }

    @Post('raw-body') async rawBody(@Req() req) {
      note(req, { body: await readText(req.raw ?? req) });
    }

    @Post('upload')
    @UseInterceptors(...(platform === 'express' ? [FileInterceptor('file')] : []))
    async upload(@Req() req, @UploadedFile() file) {
      note(req, { body: file ? String(file.buffer) : await readText(req.raw) });
    }

    @Get('busy')
    @UseGuards({
      canActivate: async (context) => !context.getArgByIndex(0).query.early || inGuard.pass().then(() => true),
    })
    async busy(@Query('id') id) {
      await inHandler.pass();
      return `done ${id}`;
    }
  }

  @Catch()
  class Everything extends BaseExceptionFilter {
    override catch(error, host) {
      note(host.getArgByIndex(0), { error: error.message });
      super.catch(error, host);
    }
  }

  function configure(app) {
    app.enableCors({ exposedHeaders: ['x-app'] });
    app.useGlobalFilters(new Everything(app.getHttpAdapter()));
    if (platform === 'express') return app.use(compression());
    // The handlers read these bodies themselves.
    const fastify = app.getHttpAdapter().getInstance();
    fastify.addContentTypeParser(['text/csv', 'multipart/form-data'], (_, __, done) => done(null));
  }

  return { controllers: [Shop], configure, seen, inGuard, inHandler };
}
