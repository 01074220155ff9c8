// Nodes by zone, with their pods.

const MAX_NODES = 120;
const MAX_PODS_PER_NODE = 250;
/** Past this many, a node's pods are squares without names. */
const MAX_NAMED_PODS = 12;
const ANIMATION_MS = 700;
const REPLACEMENT_WINDOW_MS = 15000;

/** For each owner's uid, the node's element that one of its pods was last removed from, and when. */
const removedPods = new Map();

function gauge(label, used, all, unit = "", scale = 1) {
  const bar = element("i", used >= all * 0.9 ? "full" : "");
  bar.style.width = `${all ? Math.min(100, (100 * used) / all) : 0}%`;
  const amounts = `${number(used / scale)} / ${number(all / scale)}${unit}`;
  return [element("small", "", label), element("div", "gauge", bar), element("small", "", amounts)];
}

function drawNodeSummary(facts, node, pods) {
  const active = pods.filter((pod) => !pod.isFinished);
  const [cpu, memory] = ["cpu", "memory"].map((resource) => active.reduce((sum, pod) => sum + pod[resource], 0));
  renderIfChanged(facts, [{ ...node, version: null }, cpu, memory, active.length], () => [
    element("h3", "", objectButton("nodes", node, node.name), element("span", "", node.status)),
    element("div", "taints", ...node.taints.map((taint) => element("span", "taint", taint))),
    element(
      "div",
      "gauges",
      ...gauge("CPU", cpu, node.cpu),
      ...gauge("Memory", memory, node.memory, " GiB", 2 ** 30),
      ...gauge("Pods", active.length, node.pods),
    ),
  ]);
}

/** A replacement pod is animated from the node of the pod that it replaces. */
function animateNewPods(newPods) {
  const now = performance.now();
  removedPods.forEach(({ at }, owner) => now - at > REPLACEMENT_WINDOW_MS && removedPods.delete(owner));
  if (newPods.length > MAX_PODS_PER_NODE || matchMedia("(prefers-reduced-motion)").matches) return;
  const moves = newPods.map(([chip, pod]) => {
    const origin = removedPods.get(pod.owner)?.container;
    if (!origin?.isConnected || origin === chip.parentElement) return [chip, { opacity: 0, scale: 0.6 }];
    const [from, to] = [origin, chip].map((each) => each.getBoundingClientRect());
    return [chip, { translate: `${from.x - to.x}px ${from.y - to.y}px` }];
  });
  moves.forEach(([chip, from]) => chip.animate([{ ...from, offset: 0 }], { duration: ANIMATION_MS, easing: "ease-out" }));
}

const shownPods = new WeakMap();

function drawPods(container, pods, newPods) {
  const shown = pods.sort((a, b) => (a.key < b.key ? -1 : 1)).slice(0, MAX_PODS_PER_NODE);
  const staying = new Set(shown.filter((pod) => pod.style !== "terminating").map((pod) => pod.uid));
  for (const pod of [...container.children].map((chip) => shownPods.get(chip))) {
    if (pod.owner && pod.style !== "terminating" && !staying.has(pod.uid)) {
      removedPods.set(pod.owner, { container, at: performance.now() });
    }
  }
  container.classList.toggle("crowded", shown.length > MAX_NAMED_PODS);
  const make = (pod) => {
    const chip = objectButton("pods", pod, element("small", "", `${pod.namespace}/`), pod.name);
    newPods.push([chip, pod]);
    return chip;
  };
  renderList(container, shown, make, (chip, pod) => {
    if (shownPods.get(chip) === pod) return;
    shownPods.set(chip, pod);
    Object.assign(chip, { className: `pod ${pod.style}`, title: `${pod.key}: ${pod.reason}` });
  });
}

function drawZones(nodes, pods, wanted) {
  const byNode = Map.groupBy(pods, (pod) => pod.node);
  const newPods = [];
  const podsOf = (node) => byNode.get(node.name) ?? [];
  const isWanted = (node) => wanted(node.name) || wanted(node.zone);
  const matching = nodes.filter((node) => isWanted(node) || podsOf(node).some((pod) => wanted(pod.key)));
  const zones = [...Map.groupBy(matching, (node) => node.zone)].map(([uid, members]) => ({ uid, members }));
  const share = Math.ceil(MAX_NODES / zones.length);
  const byName = (a, b) => collator.compare(a.name, b.name);

  const makeCard = () => element("article", "", element("div", "facts"), element("div", "pods"));
  const drawCard = (card, node) => {
    card.className = `node ${node.isReady ? "ready" : "down"}`;
    drawNodeSummary(card.firstChild, node, podsOf(node));
    drawPods(card.lastChild, podsOf(node).filter((pod) => isWanted(node) || wanted(pod.key)), newPods);
  };
  const makeZone = () => element("section", "zone", element("h2", ""), element("div", "cards"), element("p", "more"));
  renderList(byId("zones"), zones.sort((a, b) => collator.compare(a.uid, b.uid)), makeZone, (zone, { uid, members }) => {
    const [title, cards, more] = zone.children;
    const ready = `${number(members.filter((node) => node.isReady).length)} of ${number(members.length)} ready`;
    renderIfChanged(title, ready, () => [uid || "No zone", element("small", "", ready)]);
    // If there are too many nodes to show, failed nodes come first.
    const shown = smallest(members, share, (a, b) => a.isReady - b.isReady || byName(a, b));
    more.hidden = shown.length === members.length;
    more.textContent = `and ${number(members.length - shown.length)} more nodes: use the filter to find one`;
    renderList(cards, more.hidden ? shown.sort(byName) : shown, makeCard, drawCard);
  });
  animateNewPods(newPods);
}
