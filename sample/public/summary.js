// Puts one limit's run into words. Each sentence says only what the server has answered in that run.
import { isUnlimited } from './room.js';

/** The counts on the first line, and each reason for them on a line below. */
export function summarize(limit, requests, roomBefore) {
  if (requests.length === 0) return '';
  const thatHave = (outcome) => requests.filter((request) => request.outcome === outcome);
  const passed = thatHave('passed');
  const refused = thatHave('refused');
  const failed = thatHave('failed');
  const stopped = thatHave('stopped');

  const counts = [`${passed.length} let through`, `${refused.length} refused`];
  if (failed.length > 0) counts.push(`${failed.length} failed`);
  if (stopped.length > 0) counts.push(`${stopped.length} stopped`);

  const sentences = [
    ...explainRoom(roomBefore, passed.length),
    ...explainRefusals(limit, refused),
    ...new Set(failed.map(({ error }) => error)),
  ];
  return [counts.join(', '), ...sentences].join('\n');
}

function explainRoom(roomBefore, passedCount) {
  if (!roomBefore) return [];
  if (isUnlimited(roomBefore)) return ['It began with no limit.'];

  const { remaining, capacity } = roomBefore;
  const sentences = [`It began with room for ${remaining} of ${capacity}.`];
  if (passedCount > remaining) sentences.push(`${passedCount - remaining} more passed as room came back.`);
  return sentences;
}

function explainRefusals(limit, refused) {
  const causes = refused.map(({ report }) => causeOf(limit, report));
  const countOf = (cause) => causes.filter((each) => each === cause).length;
  return [...new Set(causes)].map((cause) => `${countOf(cause)} ${cause}.`);
}

/** Beside its card's limit, a request has only the app-wide one. */
function causeOf(limit, { name, reason }) {
  const refuser = name === limit ? 'this limit' : `the app-wide limit “${name}”`;
  return reason === 'blocked' ? `met a block in ${refuser}` : `found no room in ${refuser}`;
}
