// Asking `taskq web`.

import { query } from "./route.js";

const PATIENCE_MS = 30_000;

// Nothing can be learned now, so whatever is on view is stale.
export class Outage extends Error {}

// Resolves to the answer, or to {error, hint} if this one question was refused.
export async function ask(what, fields) {
  let response, answer;
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    response = await fetch(`api/${what}?${query(fields)}`, { signal });
    const isJson = response.headers.get("content-type") === "application/json";
    answer = await (isJson ? response.json() : response.text());
  } catch {
    throw new Outage("`taskq web` does not answer.");
  }
  if (typeof answer === "string") throw new Outage(answer.trim().slice(0, 200));
  if (response.status === 503) throw new Outage(`The broker is out of reach: ${answer.error}.`);
  return answer;
}
