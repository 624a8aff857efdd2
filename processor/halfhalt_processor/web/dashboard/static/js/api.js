// The daemon's JSON API. Its paths are relative, so a proxy may serve the dashboard under a prefix.

import { queryOf } from "./route.js";
import { session } from "./storage.js";

const GIVE_UP_AFTER = 35_000;
const sources = new WeakMap();

/** Its status is 0 if the daemon did not answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const get = (path, query = {}) => request(path + queryOf(query), {});

export const post = (path, body) =>
  request(path, { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });

/** An answer as it came. Parsing rounds its 64-bit hashes. */
export const sourceOf = (answer) => sources.get(answer);

async function request(path, options) {
  const token = session.get("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  let response, source, body;
  try {
    response = await fetch(`api/v1/${path}`, { ...options, headers, signal: AbortSignal.timeout(GIVE_UP_AFTER) });
    source = await response.text();
    body = JSON.parse(source);
  } catch {
    throw new ApiError(0, response ? `the answer had status ${response.status}, and no JSON` : "no answer came");
  }
  if (!response.ok) throw new ApiError(response.status, body.error ?? `status ${response.status}`);
  sources.set(body, source);
  return body;
}
