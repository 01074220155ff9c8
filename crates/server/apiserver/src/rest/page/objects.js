// What the page keeps of each object.

const SUFFIXES = { n: 1e-9, u: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18 };
const FAILING = /BackOff|Err|Invalid/;

function quantity(text = "0") {
  const [, number, suffix, binary] = /^(.*?)([numkKMGTPE]?)(i?)$/.exec(text);
  return Number(number) * (binary ? 1024 ** ("KMGTPE".indexOf(suffix) + 1) : (SUFFIXES[suffix] ?? 1));
}

/** Returns a pod's request as the scheduler counts it. An init container runs beside only the sidecars before it. */
function requested(spec, resource) {
  const of = (holder) => quantity(holder.resources?.requests?.[resource]);
  let sidecars = 0;
  let peak = 0;
  for (const container of spec.initContainers ?? []) {
    peak = Math.max(peak, sidecars + of(container));
    if (container.restartPolicy === "Always") sidecars += of(container);
  }
  const running = spec.containers.reduce((sum, container) => sum + of(container), sidecars);
  return (of(spec) || Math.max(peak, running)) + quantity(spec.overhead?.[resource]);
}

const condition = (status, type) => status.conditions?.find((each) => each.type === type) ?? {};

function summarizeNode({ metadata, spec = {}, status = {} }) {
  const isReady = condition(status, "Ready").status === "True";
  return {
    uid: metadata.uid,
    version: metadata.resourceVersion,
    name: metadata.name,
    zone: metadata.labels?.["topology.kubernetes.io/zone"] ?? "",
    isReady,
    status: (isReady ? "Ready" : "NotReady") + (spec.unschedulable ? ", cordoned" : ""),
    taints: (spec.taints ?? []).map(({ key, value, effect }) => `${key}${value ? `=${value}` : ""}:${effect}`),
    cpu: quantity(status.allocatable?.cpu),
    memory: quantity(status.allocatable?.memory),
    pods: quantity(status.allocatable?.pods),
  };
}

/** Returns a pod's CSS class, its status in a word, and, if it is waiting, the reason. */
function podStatus({ metadata, spec, status = {} }) {
  if (metadata.deletionTimestamp) return ["terminating", "Terminating"];
  if (status.phase === "Succeeded") return ["done", "Completed"];
  if (status.phase === "Failed") return ["failing", status.reason ?? "Failed"];
  if (!spec.nodeName) {
    const { reason = "Pending", message = "No scheduler has looked at it yet." } = condition(status, "PodScheduled");
    return ["starting", reason, message];
  }
  const containers = [...(status.initContainerStatuses ?? []), ...(status.containerStatuses ?? [])];
  const waits = containers.map((each) => each.state?.waiting).filter(Boolean);
  const failure = waits.find((wait) => FAILING.test(wait.reason));
  if (failure) return ["failing", failure.reason, failure.message ?? ""];
  if (status.phase === "Pending") return ["starting", waits[0]?.reason ?? "Pending", `On ${spec.nodeName}.`];
  return condition(status, "Ready").status === "True" ? ["ready", "Running"] : ["starting", "Not ready"];
}

function summarizePod(pod) {
  const { metadata, spec, status = {} } = pod;
  const [style, reason, wait] = podStatus(pod);
  return {
    uid: metadata.uid,
    version: metadata.resourceVersion,
    namespace: metadata.namespace,
    name: metadata.name,
    key: `${metadata.namespace}/${metadata.name}`,
    owner: metadata.ownerReferences?.find((each) => each.controller)?.uid,
    node: spec.nodeName ?? "",
    isFinished: ["Succeeded", "Failed"].includes(status.phase),
    cpu: requested(spec, "cpu"),
    memory: requested(spec, "memory"),
    style,
    reason,
    wait,
  };
}

function summarizeEvent({ metadata, involvedObject: about = {}, ...event }) {
  const time = event.series?.lastObservedTime ?? event.lastTimestamp ?? event.eventTime ?? metadata.creationTimestamp;
  return {
    uid: metadata.uid,
    revision: Number(metadata.resourceVersion),
    key: `${metadata.namespace}/${about.name ?? ""}`,
    subject: `${(about.kind ?? "").toLowerCase()}/${about.name ?? ""}${about.namespace ? ` in ${about.namespace}` : ""}`,
    about: about.kind === "Node" ? about.name : about.uid,
    node: event.source?.host ?? "",
    style: event.type === "Warning" ? "Warning" : "Normal",
    reason: event.reason ?? "",
    message: event.message ?? "",
    count: event.series?.count ?? event.count ?? 1,
    time,
  };
}
