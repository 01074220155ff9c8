// Signs the viewer in, and redraws the page when a watch receives an event.

const MIN_REDRAW_INTERVAL_MS = 100;
/** A large cluster is redrawn less often, so that drawing takes at most a fifth of the time. */
const INTERVAL_PER_DRAW_TIME = 4;

const informers = [["nodes", summarizeNode], ["pods", summarizePod], ["events", summarizeEvent]].map(
  ([plural, summarize]) => new Informer(plural, summarize, redrawSoon),
);
// The token is empty behind `kubectl proxy`, which adds its own credentials.
let token = "";
let watching = new AbortController();
let timer = null;
let redrawInterval = MIN_REDRAW_INTERVAL_MS;

function redrawSoon() {
  timer ??= setTimeout(() => {
    const began = performance.now();
    timer = null;
    redraw();
    redrawInterval = Math.max(MIN_REDRAW_INTERVAL_MS, (performance.now() - began) * INTERVAL_PER_DRAW_TIME);
  }, redrawInterval);
}

function redraw() {
  const refusals = informers.map((informer) => informer.refusal).filter(Boolean);
  if (refusals.length === informers.length) return askForToken(token ? refusals[0].message : "");
  const isLive = informers.every((informer) => informer.isLive || informer.refusal);
  if (!isLive && byId("cluster").hidden) return;
  show("cluster");
  const [className, textContent] = isLive ? ["live", "● Live"] : ["reconnecting", "○ Reconnecting"];
  Object.assign(byId("connection"), { className, textContent });
  byId("problems").textContent = refusals.map((refusal) => refusal.message).join("\n");

  const [nodes, pods, events] = informers.map((informer) => [...informer.objects.values()]);
  const filter = byId("filter").value.trim().toLowerCase();
  const wanted = (text) => !filter || text.toLowerCase().includes(filter);
  drawTotals(nodes, pods);
  drawZones(nodes, pods, wanted);
  drawLists(pods, events, wanted);
  drawDetails({ nodes, pods }, events, token);
}

function show(view) {
  byId("sign-in").hidden = view !== "sign-in";
  for (const id of ["cluster", "totals", "clock", "filter", "connection", "problems"]) byId(id).hidden = view !== "cluster";
}

function askForToken(message) {
  watching.abort();
  byId("details").close();
  show("sign-in");
  byId("refusal").textContent = message;
}

function watch() {
  watching.abort();
  watching = new AbortController();
  for (const informer of informers) {
    informer.refusal = null;
    informer.run(token, watching.signal);
  }
  followClock(token, watching.signal);
}

function signIn(text) {
  byId("sign-in").reset();
  if (!/^[!-~]+$/.test(text)) return askForToken("That has no token in it.");
  token = text;
  watch();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(byId("token").value.trim());
});
byId("kubeconfig").addEventListener("change", async ({ target }) => {
  const found = (await target.files[0].text()).matchAll(/^[^#\n]*\btoken"?:\s*["']?([\w.~+/=-]+)/gm);
  const tokens = [...found].map((match) => match[1]);
  // Which of them is this cluster's is unknown, and the others must not be sent here.
  if (tokens.length > 1) askForToken("That kubeconfig has several tokens. Paste this cluster's.");
  else signIn(tokens[0] ?? "");
});
byId("cluster").addEventListener("click", ({ target }) => selectObject(target) && redraw());
byId("filter").addEventListener("input", redrawSoon);
// Over HTTP/1.1 a browser has six connections to a host, which two tabs' watches would use up.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) watching.abort();
  else if (byId("sign-in").hidden) watch();
});
watch();
