// The totals, the waiting pods and the events.

const MAX_ROWS = 50;

function drawTotals(nodes, pods) {
  const count = (items, test) => items.reduce((sum, item) => sum + test(item), 0);
  const totals = [
    [count(nodes, (node) => node.isReady), `of ${number(nodes.length)} nodes ready`, ""],
    [count(pods, (pod) => pod.style === "ready"), `of ${number(pods.length)} pods ready`, ""],
    [count(pods, (pod) => pod.wait !== undefined), "waiting", "starting"],
  ];
  const total = ([value, label, style]) => element("span", value ? style : "", element("b", "", number(value)), label);
  renderIfChanged(byId("totals"), totals, () => totals.map(total));
}

/** `describe` gives a row's subject, its note and its text. */
function drawList(list, items, compare, describe) {
  const rows = smallest(items, MAX_ROWS, compare);
  if (rows.length < items.length) rows.push({ uid: "more", only: `and ${number(items.length - rows.length)} more` });
  if (!rows.length) rows.push({ uid: "more", only: "None" });
  renderList(list, rows, () => element("li", ""), (row, item) => {
    row.className = item.style ?? "more";
    renderIfChanged(row, item, () => {
      if (item.only) return [item.only];
      const [subject, note, text] = describe(item);
      const head = [element("b", "", item.reason), element("span", "", subject), element("small", "", note)];
      return [element("div", "", ...head), element("p", "", text)];
    });
  });
}

function drawLists(pods, events, wanted) {
  const isWanted = (item) => wanted(item.key) || wanted(item.node);
  const waiting = pods.filter((pod) => pod.wait !== undefined && isWanted(pod));
  const describePod = (pod) => [objectButton("pods", pod, pod.key), "", pod.wait];
  drawList(byId("waiting"), waiting, (a, b) => (a.key < b.key ? -1 : 1), describePod);
  drawEvents(byId("events"), events.filter(isWanted));
}

function drawEvents(list, events) {
  // Cluster time may be far from the browser's, so an event shows its time and not its age.
  drawList(list, events.reverse(), (a, b) => b.revision - a.revision, (event) => [
    event.subject,
    (event.count > 1 ? `×${event.count} · ` : "") + new Date(event.time).toLocaleTimeString("en-GB"),
    event.message,
  ]);
}
