// Talks to the collector.

const PATIENCE_MS = 45_000; // above the collector's own limit on a query

/** The answer's text. An error's `status` is that of HTTP, if there was an answer. */
export async function get(path, parameters = "", signal = new AbortController().signal) {
  // Not relative to the document's URL: fetch refuses one that holds a password.
  const url = new URL(`api/${path}?${parameters}`, location.origin + location.pathname);
  let response, text;
  try {
    response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]) });
    text = await response.text();
  } catch {
    throw new Error("The collector does not answer.");
  }
  if (response.ok) return text;
  throw Object.assign(new Error(explain(response.status, text)), { status: response.status });
}

function explain(status, text) {
  try {
    const { detail } = JSON.parse(text);
    const invalid = ({ loc, msg }) => [loc[1], msg.replace("Value error, ", "")].filter(Boolean).join(": ");
    return Array.isArray(detail) ? `${detail.map(invalid).join("; ")}.` : detail.toString();
  } catch {
    return `The collector answered HTTP ${status}.`;
  }
}

/** One query that is asked again and again, never twice at once, and the slower it is, the less often. */
export class Feed {
  #request = null;
  #startedMs = 0;
  #dueMs = 0;
  #text = null;

  /** `onData` gets the answer, whether it changed, and the context that it was asked with. */
  constructor(path, { onData, onError = () => {}, restMs = 0 }) {
    Object.assign(this, { path, onData, onError, restMs });
  }

  /** Drops the answer under way, which is to an old question. */
  reset() {
    this.#request?.abort();
    this.#request = this.#text = null;
    this.#dueMs = 0;
  }

  /** How long the answer under way has taken so far. */
  get waitedMs() {
    return this.#request ? performance.now() - this.#startedMs : 0;
  }

  async poll(parameters, context) {
    if (this.#request || performance.now() < this.#dueMs) return;
    const request = (this.#request = new AbortController());
    this.#startedMs = performance.now();
    const outcome = await get(this.path, parameters, request.signal).catch((error) => error);
    if (request.signal.aborted) return;
    const hasFailed = outcome instanceof Error;
    const isUnreachable = hasFailed && !outcome.status;
    const isNew = outcome !== this.#text;
    const restMs = Math.max(this.restMs, 3 * this.waitedMs);
    this.#request = null;
    this.#text = outcome;
    this.#dueMs = isUnreachable ? 0 : performance.now() + restMs;
    if (hasFailed) this.onError(outcome);
    else this.onData(JSON.parse(outcome), isNew, context);
  }
}
