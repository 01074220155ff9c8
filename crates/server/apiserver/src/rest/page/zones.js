// Nodes by zone, with their pods.

const SHOWN_NODES = 120;
const SHOWN_PODS = 250;
/** Past this many, a node's pods are squares without names. */
const NAMED_PODS = 12;
const MOVE_MS = 700;
const DEPARTURE_MS = 15000;

/** By owner: where and when its pods were last seen to leave. */
const departures = new Map();

function gauge(label, used, all, unit = "", scale = 1) {
  const bar = element("i", used >= all * 0.9 ? "full" : "");
  bar.style.width = `${all ? Math.min(100, (100 * used) / all) : 0}%`;
  const amounts = `${number(used / scale)} / ${number(all / scale)}${unit}`;
  return [element("small", "", label), element("div", "gauge", bar), element("small", "", amounts)];
}

function drawFacts(facts, node, pods) {
  const holding = pods.filter((pod) => !pod.isFinished);
  const [cpu, memory] = ["cpu", "memory"].map((resource) => holding.reduce((sum, pod) => sum + pod[resource], 0));
  fill(facts, [node, cpu, memory, holding.length], () => [
    element("h3", "", node.name, element("span", "", node.status)),
    element("div", "taints", ...node.taints.map((taint) => element("span", "taint", taint))),
    element(
      "div",
      "gauges",
      ...gauge("CPU", cpu, node.cpu),
      ...gauge("Memory", memory, node.memory, " GiB", 2 ** 30),
      ...gauge("Pods", holding.length, node.pods),
    ),
  ]);
}

/** A replacement pod is animated from the node of the pod that it replaces. */
function glide(arrivals) {
  const now = performance.now();
  departures.forEach(({ at }, owner) => now - at > DEPARTURE_MS && departures.delete(owner));
  if (arrivals.length > SHOWN_PODS || matchMedia("(prefers-reduced-motion)").matches) return;
  const moves = arrivals.map(([chip, pod]) => {
    const origin = departures.get(pod.owner)?.tray;
    if (!origin?.isConnected || origin === chip.parentElement) return [chip, { opacity: 0, scale: 0.6 }];
    const [from, to] = [origin, chip].map((each) => each.getBoundingClientRect());
    return [chip, { translate: `${from.x - to.x}px ${from.y - to.y}px` }];
  });
  moves.forEach(([chip, from]) => chip.animate([{ ...from, offset: 0 }], { duration: MOVE_MS, easing: "ease-out" }));
}

const shownPods = new WeakMap();

function drawPods(tray, pods, arrivals) {
  const shown = pods.sort((a, b) => (a.key < b.key ? -1 : 1)).slice(0, SHOWN_PODS);
  const staying = new Set(shown.filter((pod) => pod.style !== "leaving").map((pod) => pod.uid));
  for (const pod of [...tray.children].map((chip) => shownPods.get(chip))) {
    if (pod.owner && pod.style !== "leaving" && !staying.has(pod.uid)) {
      departures.set(pod.owner, { tray, at: performance.now() });
    }
  }
  tray.classList.toggle("crowded", shown.length > NAMED_PODS);
  const make = (pod) => {
    const chip = element("span", "", pod.name);
    arrivals.push([chip, pod]);
    return chip;
  };
  arrange(tray, shown, make, (chip, pod) => {
    if (shownPods.get(chip) === pod) return;
    shownPods.set(chip, pod);
    Object.assign(chip, { className: `pod ${pod.style}`, title: `${pod.key}: ${pod.reason}` });
  });
}

function drawZones(nodes, pods, wanted) {
  const [byNode, arrivals] = [Map.groupBy(pods, (pod) => pod.node), []];
  const podsOf = (node) => byNode.get(node.name) ?? [];
  const isWanted = (node) => wanted(node.name) || wanted(node.zone);
  const matching = nodes.filter((node) => isWanted(node) || podsOf(node).some((pod) => wanted(pod.key)));
  const zones = [...Map.groupBy(matching, (node) => node.zone)].map(([uid, members]) => ({ uid, members }));
  const share = Math.ceil(SHOWN_NODES / zones.length);
  const byName = (a, b) => collator.compare(a.name, b.name);

  const makeCard = () => element("article", "", element("div", "facts"), element("div", "pods"));
  const drawCard = (card, node) => {
    card.className = `node ${node.isReady ? "ready" : "down"}`;
    drawFacts(card.firstChild, node, podsOf(node));
    drawPods(card.lastChild, podsOf(node).filter((pod) => isWanted(node) || wanted(pod.key)), arrivals);
  };
  const makeZone = () => element("section", "zone", element("h2", ""), element("div", "cards"), element("p", "more"));
  arrange(byId("zones"), zones.sort((a, b) => collator.compare(a.uid, b.uid)), makeZone, (zone, { uid, members }) => {
    const [title, cards, more] = zone.children;
    const ready = `${number(members.filter((node) => node.isReady).length)} of ${number(members.length)} ready`;
    fill(title, ready, () => [uid || "No zone", element("small", "", ready)]);
    // If there are too many nodes to show, failed nodes come first.
    const shown = first(members, share, (a, b) => a.isReady - b.isReady || byName(a, b));
    more.hidden = shown.length === members.length;
    more.textContent = `and ${number(members.length - shown.length)} more nodes: use the filter to find one`;
    arrange(cards, more.hidden ? shown.sort(byName) : shown, makeCard, drawCard);
  });
  glide(arrivals);
}
