import { Limiter } from '../../lib/limiter/limiter.js';
import { until } from './net.mjs';

/** Resolves when exactly `count` calls wait in the app. */
export const untilWaiting = (app, count) => until(() => app.get(Limiter).queue.waiters.size === count);
