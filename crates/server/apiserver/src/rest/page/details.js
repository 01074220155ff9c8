// The detail view of one pod or node. The informers keep only a summary, so the view gets the whole object.

/** The object whose details are open: its resource's plural, its uid, and the version that was last asked for. */
let selected = null;
const buttonTargets = new WeakMap();

/** Returns a button that opens the details of `object`. */
function objectButton(plural, object, ...children) {
  const button = element("button", "", ...children);
  buttonTargets.set(button, { plural, uid: object.uid });
  return button;
}

/** Opens the details if `clicked` is in an object's button, and returns whether it is. */
function selectObject(clicked) {
  const target = buttonTargets.get(clicked.closest("button"));
  if (!target) return false;
  selected = { ...target };
  byId("details-body").replaceChildren();
  byId("details").showModal();
  return true;
}

function table(heading, columns, rows) {
  if (!rows.length) return [];
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", String(cell ?? ""))));
  const head = columns.length ? [row("th", columns)] : [];
  return [element("h3", "", heading), element("table", "", ...head, ...rows.map((cells) => row("td", cells)))];
}

function containerRows({ spec, status = {} }) {
  const statuses = [...(status.initContainerStatuses ?? []), ...(status.containerStatuses ?? [])];
  return [...(spec.initContainers ?? []), ...(spec.containers ?? [])].map(({ name, image }) => {
    const { state = {}, ready, restartCount } = statuses.find((each) => each.name === name) ?? {};
    const [[phase, { reason }] = ["", {}]] = Object.entries(state);
    return [name, image, reason ?? phase, ready ? "Yes" : "No", restartCount ?? 0];
  });
}

function describeObject(object) {
  const { metadata, spec = {}, status = {} } = object;
  const facts = [
    ["Namespace", metadata.namespace],
    ["Node", spec.nodeName],
    ["Phase", status.phase],
    ["Address", status.podIP ?? status.addresses?.[0]?.address],
    ["Owner", metadata.ownerReferences?.map(({ kind, name }) => `${kind}/${name}`).join(", ")],
    ["Created", new Date(metadata.creationTimestamp).toLocaleString("en-GB")],
  ];
  const conditions = (status.conditions ?? []).map((each) => [each.type, each.status, each.message ?? each.reason]);
  return [
    ...table("Summary", [], facts.filter(([, value]) => value)),
    ...table("Containers", ["Name", "Image", "State", "Ready", "Restarts"], containerRows({ spec, status })),
    ...table("Conditions", ["Type", "Status", "Message"], conditions),
    ...table("Labels", [], Object.entries(metadata.labels ?? {})),
  ];
}

async function loadDetails(selection, summary, token) {
  const namespace = summary.namespace ? `namespaces/${encodeURIComponent(summary.namespace)}/` : "";
  const path = `/api/v1/${namespace}${selection.plural}/${encodeURIComponent(summary.name)}`;
  let content;
  let json = "";
  try {
    const object = await (await get(path, token)).json();
    delete object.metadata.managedFields;
    content = describeObject(object);
    json = JSON.stringify(object, null, 2);
  } catch (error) {
    content = [element("p", "", error.message)];
  }
  // A newer version, or another object, may have been asked for meanwhile.
  if (selection !== selected || selection.version !== summary.version) return;
  byId("details-body").replaceChildren(...content);
  byId("details-json").textContent = json;
}

/** `summaries` has the informers' objects under each plural. */
function drawDetails(summaries, events, token) {
  if (!byId("details").open) return;
  const summary = summaries[selected.plural].find((each) => each.uid === selected.uid);
  byId("details-status").textContent = summary ? (summary.reason ?? summary.status) : "Deleted";
  if (!summary) return;
  byId("details-name").textContent = summary.key ?? summary.name;
  const subject = selected.plural === "nodes" ? summary.name : summary.uid;
  drawEvents(byId("details-events"), events.filter((event) => event.about === subject));
  if (selected.version === summary.version) return;
  selected.version = summary.version;
  loadDetails(selected, summary, token);
}
