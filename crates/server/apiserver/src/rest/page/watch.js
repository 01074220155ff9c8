// A copy of one collection, kept by a watch.

const LONGEST_PAUSE_MS = 5000;

class Refused extends Error {
  constructor(status) {
    super(status.message);
    this.code = status.code;
  }
}

async function* watchEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    yield lines.map((line) => JSON.parse(line));
  }
}

class Mirror {
  /** By uid, and as `slim` leaves them. */
  objects = new Map();
  isLive = false;
  /** Why the server refuses the watch, if it does. */
  refusal = null;
  #revision = "";

  constructor(plural, slim, changed) {
    Object.assign(this, { plural, slim, changed });
  }

  async run(token, signal) {
    for (let pause = 250; !signal.aborted; pause = Math.min(pause * 2, LONGEST_PAUSE_MS)) {
      try {
        await this.#watch(token, signal);
      } catch (error) {
        if (signal.aborted) return;
        this.refusal = error instanceof Refused && [401, 403].includes(error.code) ? error : null;
        // The server may come back with other data, whose revisions mean nothing here.
        this.#revision = "";
      }
      if (this.isLive) pause = 250;
      this.isLive = false;
      this.changed();
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  async #watch(token, signal) {
    const start = this.#revision
      ? `resourceVersion=${this.#revision}`
      : "sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const url = `/api/v1/${this.plural}?watch=true&allowWatchBookmarks=true&${start}`;
    const response = await fetch(url, { headers, signal, cache: "no-store" });
    if (!response.ok) throw new Refused(await response.json());
    // A new copy of the collection is shown only once all of its initial events have arrived.
    const objects = this.#revision ? this.objects : new Map();
    [this.refusal, this.isLive] = [null, objects === this.objects];
    this.changed();
    for await (const events of watchEvents(response)) {
      for (const { type, object } of events) {
        if (type === "ERROR") throw new Refused(object);
        if (type === "BOOKMARK") [this.objects, this.isLive] = [objects, true];
        else if (type === "DELETED") objects.delete(object.metadata.uid);
        else objects.set(object.metadata.uid, this.slim(object));
        if (this.isLive) this.#revision = object.metadata.resourceVersion;
      }
      if (this.isLive) this.changed();
    }
  }
}
