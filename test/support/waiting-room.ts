import { Limiter } from '../../lib/limiter/limiter.js';
import { until } from './net.mjs';

/** A call that is only waiting for the store's answer may still go at once. */
const reallyWaits = ({ stage, seats }) => stage !== 'sent' && seats !== undefined;

/** Resolves when exactly `count` calls wait in the app. */
export function untilWaiting(app, count) {
  const { waiters } = app.get(Limiter).queue;
  return until(() => waiters.size === count && [...waiters].every(reallyWaits));
}
