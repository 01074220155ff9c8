// Shows the cluster's time, which the server streams.

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

/** Writes seconds as `coracle clock advance` takes them, such as 1h30m. */
function formatDuration(seconds) {
  return UNITS.map(([unit, size]) => {
    const count = Math.floor(seconds / size);
    seconds %= size;
    return count ? `${count}${unit}` : "";
  }).join("");
}

function drawClock({ now, advancedSeconds }) {
  const time = new Date(now).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
  // The real time that an advance takes is part of it, so the offset is a little less than what was asked for.
  const rounded = advancedSeconds < 60 ? advancedSeconds : Math.round(advancedSeconds / 60) * 60;
  const advanced = rounded ? `, advanced by ${formatDuration(rounded)}` : "";
  byId("clock").replaceChildren(element("b", "", time), element("small", "", `Cluster time${advanced}`));
}

async function followClock(token, signal) {
  while (!signal.aborted) {
    try {
      for await (const readings of jsonLines(await get("/live/clock", token, signal))) readings.forEach(drawClock);
    } catch {
      // The informers meet the same failure, and show it.
    }
    await sleep(MAX_BACKOFF_MS);
  }
}
