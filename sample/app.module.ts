import { Logger, Module } from '@nestjs/common';
import { TerminusModule } from '@nestjs/terminus';
import { RateLimitModule, tokenBucket } from 'nestjs-buckets';
import { RateLimitDashboardModule } from 'nestjs-buckets/dashboard';
import { AdminGuard, type AdminRequest } from './admin.guard.js';
import { BucketsController } from './buckets.controller.js';
import { ChatController } from './chat.controller.js';
import { HealthController } from './health.controller.js';
import { anyKey } from './keys.js';
import { definitions } from './limits.js';
import { LoginController } from './login.controller.js';
import { MetricsController } from './metrics.controller.js';
import { RateLimitHealthIndicator } from './rate-limit.health.js';
import { ReportsController } from './reports.controller.js';
import { SmsController } from './sms.controller.js';

const { REDIS_URL } = process.env;

@Module({
  imports: [
    RateLimitModule.forRoot({
      ...(REDIS_URL ? { redis: REDIS_URL } : {}),
      // The global guard applies this to every route, beside the route's own limits.
      limits: [tokenBucket({ name: 'app', capacity: 300, rate: 100, showKeys: true })],
      definitions,
    }),
    RateLimitDashboardModule.register<AdminRequest>({
      path: 'admin/limits',
      guards: [AdminGuard],
      normalizeKey: anyKey,
      // As JSON, so that a line break in a key or a note cannot forge a line of the log.
      onChange: ({ req, ...change }) => Logger.log(JSON.stringify({ admin: req.admin, ...change }), 'Audit'),
    }),
    TerminusModule,
  ],
  controllers: [
    BucketsController,
    LoginController,
    ChatController,
    SmsController,
    ReportsController,
    HealthController,
    MetricsController,
  ],
  providers: [RateLimitHealthIndicator],
})
export class AppModule {}
