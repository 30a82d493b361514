import { createRequire } from 'node:module';
import type { INestApplication } from '@nestjs/common';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { withRateLimitResponses } from 'nestjs-buckets';

const { version } = createRequire(import.meta.url)('nestjs-buckets/package.json') as { version: string };

const DESCRIPTION = `Every example works as it is filled in. Press **Try it out**, then **Execute** a few times, and watch the
\`ratelimit\` header. [The demo page](/) draws the first three routes.

[The dashboard](/admin/limits) shows who is refused and why. Sign in with any name, and the password that the sample
printed when it started.`;

/** Swagger's page has no viewport tag, so a phone would show it tiny. */
const ADD_VIEWPORT = `document.head.insertAdjacentHTML('beforeend', '<meta name="viewport" content="width=device-width, initial-scale=1">')`;

export function serveDocs(app: INestApplication): void {
  const title = 'nestjs-buckets sample';
  const config = new DocumentBuilder().setTitle(title).setVersion(version).setDescription(DESCRIPTION).build();
  const document = withRateLimitResponses(app, () => SwaggerModule.createDocument(app, config));
  SwaggerModule.setup('docs', app, document, {
    customSiteTitle: title,
    customJsStr: ADD_VIEWPORT,
    customCssUrl: '/docs.css',
  });
}
