import { quota, slidingWindow } from 'nestjs-buckets';
import { RateLimitDashboardModule } from 'nestjs-buckets/dashboard';
import { startApp } from './harness.js';

export const PLATFORMS = ['express', 'fastify'];

export const calls = quota({ name: 'calls', capacity: 10, per: 'month', showKeys: true, key: (req) => req.query.key });
export const logins = slidingWindow({ name: 'logins', capacity: 2, per: '1h', blockFor: '15m', key: () => 'ann' });

export const ADMIN = { 'x-admin': 'ada' };

export const adminGuard = {
  canActivate(context) {
    const req = context.switchToHttp().getRequest();
    req.admin = req.headers['x-admin'];
    return req.admin !== undefined;
  },
};

/** A valid body for each call of the page. */
export const BODIES = {
  overview: {},
  callers: { name: 'calls' },
  inspect: { key: 'acme' },
  block: { name: 'calls', key: 'acme', for: '1h' },
  unblock: { name: 'calls', key: 'acme' },
  reset: { name: 'calls', key: 'acme' },
  resetAll: { name: 'calls' },
  override: { name: 'calls', key: 'acme', numbers: { capacity: 20 } },
  clearOverride: { name: 'calls', setAt: 0 },
};

/** `post` gives the whole response. `call` gives the result, and throws the dashboard's error. */
export async function startDashboard({ options = {}, dashboard = {}, base = '/admin/limits', ...parts }: any = {}) {
  const imports = [RateLimitDashboardModule.register({ guards: [adminGuard], ...dashboard }), ...(parts.imports ?? [])];
  const app = await startApp({ definitions: [calls, logins], ...options }, { ...parts, imports });
  const post = (name, body = BODIES[name], headers: object = ADMIN) => {
    const init = { method: 'POST', body: JSON.stringify(body) };
    return app.request(`${base}/${name}`, { 'content-type': 'application/json', ...headers }, init);
  };
  const call = async (name, body?) => {
    const response = await post(name, body);
    if (response.status !== 200) throw new Error(`${response.status}: ${response.body.error}`);
    return response.body.result;
  };
  return { ...app, post, call };
}
