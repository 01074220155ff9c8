// An informer keeps a copy of one collection up to date through a watch.

const MAX_BACKOFF_MS = 5000;

class StatusError extends Error {
  constructor(status) {
    super(status.message);
    this.code = status.code;
  }
}

/** Returns the response to a GET, or throws the server's Status. */
async function get(path, token, signal) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { headers, signal, cache: "no-store" });
  if (!response.ok) throw new StatusError(await response.json());
  return response;
}

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Yields the parsed lines of a streamed response, in batches. */
async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    yield lines.map((line) => JSON.parse(line));
  }
}

class Informer {
  /** What `summarize` keeps of each object, by uid. */
  objects = new Map();
  isLive = false;
  /** Why the server refuses the watch, if it does. */
  refusal = null;
  #revision = "";

  constructor(plural, summarize, changed) {
    Object.assign(this, { plural, summarize, changed });
  }

  async run(token, signal) {
    for (let backoff = 250; !signal.aborted; backoff = Math.min(backoff * 2, MAX_BACKOFF_MS)) {
      try {
        await this.#watch(token, signal);
      } catch (error) {
        if (signal.aborted) return;
        this.refusal = error instanceof StatusError && [401, 403].includes(error.code) ? error : null;
        // The server may come back with other data, whose revisions mean nothing here.
        this.#revision = "";
      }
      if (this.isLive) backoff = 250;
      this.isLive = false;
      this.changed();
      await sleep(backoff);
    }
  }

  async #watch(token, signal) {
    const start = this.#revision
      ? `resourceVersion=${this.#revision}`
      : "sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
    const url = `/api/v1/${this.plural}?watch=true&allowWatchBookmarks=true&${start}`;
    const response = await get(url, token, signal);
    // A new copy of the collection is shown only once all of its initial events have arrived.
    const objects = this.#revision ? this.objects : new Map();
    this.refusal = null;
    this.isLive = objects === this.objects;
    this.changed();
    for await (const events of jsonLines(response)) {
      for (const { type, object } of events) {
        if (type === "ERROR") throw new StatusError(object);
        if (type === "BOOKMARK") [this.objects, this.isLive] = [objects, true];
        else if (type === "DELETED") objects.delete(object.metadata.uid);
        else objects.set(object.metadata.uid, this.summarize(object));
        if (this.isLive) this.#revision = object.metadata.resourceVersion;
      }
      if (this.isLive) this.changed();
    }
  }
}
