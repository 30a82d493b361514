export { RateLimitDashboardModule } from './dashboard.module.js';
export type { DashboardChange, RateLimitDashboardOptions } from './options.js';
