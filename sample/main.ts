import 'reflect-metadata';
import { join } from 'node:path';
import { ValidationPipe } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { NestExpressApplication } from '@nestjs/platform-express';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { withRateLimitResponses } from 'nestjs-buckets';
import { AppModule } from './app.module.js';

const app = await NestFactory.create<NestExpressApplication>(AppModule);
app.enableShutdownHooks();
app.useGlobalPipes(new ValidationPipe({ transform: true, whitelist: true, stopAtFirstError: true }));
app.useStaticAssets(join(import.meta.dirname, 'public'));

const config = new DocumentBuilder().setTitle('nestjs-buckets sample').addBearerAuth().build();
const document = withRateLimitResponses(app, () => SwaggerModule.createDocument(app, config));
SwaggerModule.setup('docs', app, document);

await app.listen(process.env.PORT || 3000, '127.0.0.1');
console.log(`Open ${await app.getUrl()}`);
