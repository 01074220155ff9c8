"""The HorizontalPodAutoscaler. Kubernetes needs --horizontal-pod-autoscaler-sync-period=100ms.

The targets are Widgets, which nothing acts on. So their pods stay as they are, and each autoscaler comes to rest.
"""

import os
import subprocess
import time

from extension_server import extension_server, register, resource_list
from extensions import TEXT, WHOLE, crd_version, install, struct, widget
from harness import MERGE, container, meta, pod

LONG_AGO = "2026-01-01T00:00:00Z"
SCALE = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
AT_ONCE = {"scaleDown": {"stabilizationWindowSeconds": 0}}


def _target(kind, amount):
    field = {"Utilization": "averageUtilization", "AverageValue": "averageValue", "Value": "value"}[kind]
    return {"type": kind, field: amount}


def _resource(amount=50, name="cpu", kind="Utilization"):
    return {"type": "Resource", "resource": {"name": name, "target": _target(kind, amount)}}


def _container(name):
    source = {"name": "cpu", "container": name, "target": _target("Utilization", 50)}
    return {"type": "ContainerResource", "containerResource": source}


def _custom(source, kind, amount, name="load", selector=None, **more):
    metric = {"name": name} | ({"selector": {"matchLabels": selector}} if selector else {})
    return {"type": source, source.lower(): {"metric": metric, "target": _target(kind, amount), **more}}


def _policy(direction, select, *policies):
    rows = [{"type": kind, "value": value, "periodSeconds": 600} for kind, value in policies]
    return {direction: {"stabilizationWindowSeconds": 0, "selectPolicy": select, "policies": rows}}


def _brief(status):
    return status | {"conditions": [[c["type"], c["status"], c["reason"]] for c in status.get("conditions", [])]}


class _Bench:
    """Creates targets with their pods and autoscalers, and serves the metrics of those pods."""

    def __init__(self, case):
        self.case = case
        self.usage = {}
        self.asked = set()
        self.autoscalers = []
        subresources = {"scale": SCALE | {"labelSelectorPath": ".status.selector"}}
        status = struct(replicas=WHOLE, selector=TEXT)
        self.widgets = install(case, crd_version("v1", struct(replicas=WHOLE), status, subresources=subresources))
        case.wait(lambda: case.read(case.path("serviceaccounts/default")))

    def add(self, name, cpus, metrics=None, replicas=None, selector=None, requests=True, **spec):
        """Each of `cpus` is a pod: its usage, None if it has no metrics, or a phase other than Running."""
        case = self.case
        replicas = len(cpus) if replicas is None else replicas
        status = {"replicas": replicas, "selector": f"app={name}" if selector is None else selector}
        case.must_create(self.widgets, widget(case, {"replicas": replicas}, name, status=status))
        for index, cpu in enumerate(cpus):
            resources = {"requests": {"cpu": "50m", "memory": "50Mi"} if requests else {}}
            containers = [container(each, resources=resources) for each in ("app", "side")]
            case.must_create(case.path("pods"), pod(f"{name}-{index}", {"app": name}, containers=containers))
            ready = {"type": "Ready", "status": str(cpu != "Unready"), "lastTransitionTime": LONG_AGO}
            phase = cpu if cpu in ("Pending", "Failed") else "Running"
            status = {"phase": phase, "startTime": LONG_AGO, "conditions": [ready]}
            case.must_patch(case.path(f"pods/{name}-{index}/status"), {"status": status}, MERGE)
            if cpu is not None:
                self.usage[f"{name}-{index}"] = cpu if isinstance(cpu, int) else 900
        target = {"apiVersion": f"{case.id}.example.com/v1", "kind": "Widget", "name": name}
        spec = {"scaleTargetRef": target, "maxReplicas": 20, "metrics": metrics or [_resource()], **spec}
        self.autoscalers.append(meta(name) | {"spec": spec})

    def answer(self, request):
        parts = request.route.split("/")[2:]
        if len(parts) < 2 or "metrics" not in parts[0]:
            return 404, {}
        version = "/".join(parts[:2])
        if len(parts) == 2:
            return 200, resource_list(version)
        self.asked.add(" ".join([request.route, *(f"{key}={value}" for key, value in sorted(request.query.items()))]))
        app = request.query.get("labelSelector", "").removeprefix("app=")
        usage = {name: cpu for name, cpu in self.usage.items() if name.rpartition("-")[0] == app}
        now = {"timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
        if parts[0] == "metrics.k8s.io":
            kind = "PodMetricsList"
            items = [
                meta(name) | {"window": "15s", "containers": [self.used("app", cpu - 10), self.used("side", 10)], **now}
                for name, cpu in usage.items()
            ]
        elif parts[0] == "external.metrics.k8s.io":
            kind = "ExternalMetricValueList"
            items = [{"value": value, **now} for value in ("20", "10500m") if parts[-1] == "load"]
        else:
            kind = "MetricValueList"
            values = usage if "*" in parts else {parts[-2]: 30}
            items = [{"describedObject": {"name": name}, "value": str(value), **now} for name, value in values.items()]
        return 200, {"kind": kind, "apiVersion": version, "metadata": {}, "items": items}

    @staticmethod
    def used(name, cpu):
        return {"name": name, "usage": {"cpu": f"{cpu}m", "memory": "64Mi"}}

    def sync(self, times):
        """Has Coracle sync each autoscaler so many times. Kubernetes does so by itself, with its short period."""
        cluster = self.case.cluster
        if not cluster.is_kubernetes:
            coracle = os.path.join(os.environ.get("CORACLE_BIN", ""), "coracle")
            command = [coracle, "clock", "advance", f"{15 * times + 1}s", f"--kubeconfig={cluster.kubeconfig}"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def run(self):
        """Creates the autoscalers, and records the state in which each comes to rest."""
        case = self.case
        path = case.path("horizontalpodautoscalers", "autoscaling/v2")
        if case.cluster.is_kubernetes:
            time.sleep(35)  # Its controllers learn of new kinds every 30 seconds.
        for autoscaler in self.autoscalers:
            if autoscaler["metadata"]["name"] == "shared-too":
                # Which of two rivals gets to scale once depends on which is synced first.
                self.sync(1)
                case.wait(lambda: case.read(f"{path}/shared")["status"]["conditions"])
            case.must_create(path, autoscaler)
        self.sync(5)
        quiet = 5 if case.cluster.is_kubernetes else 0
        history = []

        def rested():
            now = {each["metadata"]["name"]: _brief(each["status"]) for each in case.read(path)["items"]}
            if not history or history[-1][1] != now:
                history.append((time.monotonic(), now))
            return all(each["conditions"] for each in now.values()) and time.monotonic() >= history[-1][0] + quiet

        case.wait(rested)
        events = case.read(case.path("events?fieldSelector=involvedObject.kind%3DHorizontalPodAutoscaler"))["items"]
        for name, status in history[-1][1].items():
            rows = {
                (each["type"], each["reason"], each["source"]["component"], *each["message"].split(";")[:is_rescale])
                for each in events
                for is_rescale in [each["reason"] == "SuccessfulRescale"]
                if each["involvedObject"]["name"] == name
            }
            replicas = case.read(f"{self.widgets}/{name}")["spec"]["replicas"]
            case.record(name, [replicas, status, sorted(rows)])


def autoscalers_without_metrics(case):
    bench = _Bench(case)
    bench.add("few", [], replicas=1, minReplicas=3)
    bench.add("many", [], replicas=30)
    bench.add("off", [], replicas=0)
    bench.add("within", [50])
    bench.add("no-selector", [], replicas=1, selector="")
    bench.add("bad-selector", [], replicas=1, selector="a=b=c")
    bench.add("no-target", [], scaleTargetRef={"apiVersion": "apps/v1", "kind": "Deployment", "name": "none"})
    bench.add("no-kind", [], scaleTargetRef={"apiVersion": "a.b/v1", "kind": "None", "name": "none"})
    bench.add("no-scale", [], scaleTargetRef={"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "none"})
    bench.add("container", [50], [_container("app")])
    bench.add("pods", [50], [_custom("Pods", "AverageValue", "1")])
    bench.add("external", [50], [_custom("External", "Value", "1"), _resource()])
    bench.run()


def autoscalers_follow_metrics(case):
    bench = _Bench(case)
    service = {"apiVersion": "v1", "kind": "Service", "name": "s"}
    ingress = {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "i"}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "name": "other"}
    bench.add("up", [100, 51])
    bench.add("in-steps", [700])
    bench.add("too-many", [700], maxReplicas=3)
    bench.add("tolerated", [55, 55])
    bench.add("stabilized", [10, 10, 10])
    bench.add("down", [20, 20, 20], behavior=AT_ONCE)
    bench.add("too-few", [10, 10, 10], behavior=AT_ONCE, minReplicas=2)
    bench.add("missing-down", [10, 10, 10, None], behavior=AT_ONCE)
    bench.add("missing-up", [70, None])
    bench.add("unready", [200, "Unready", "Pending", "Failed"], replicas=3)
    bench.add("all-unready", ["Unready"])
    bench.add("no-request", [100], requests=False)
    bench.add("average", [100, 51], [_resource("30m", kind="AverageValue")])
    bench.add("memory", [50], [_resource(50, "memory"), _resource("32Mi", "memory", "AverageValue")])
    bench.add("container", [60], [_container("app")])
    bench.add("no-container", [60], [_container("none")])
    bench.add("pods", [30, 15], [_custom("Pods", "AverageValue", "10", selector={"a": "b"})])
    bench.add("object", [50], [_custom("Object", "Value", "10", describedObject=service)], maxReplicas=3)
    bench.add("object-average", [50, 50], [_custom("Object", "AverageValue", "7", describedObject=ingress)])
    bench.add("namespace", [50], [_custom("Object", "Value", "30", describedObject=namespace)])
    bench.add("external", [50], [_custom("External", "Value", "10", selector={"queue": "a"})])
    bench.add("external-average", [50, 50], [_custom("External", "AverageValue", "10")])
    bench.add("one-fails-up", [100], [_custom("External", "Value", "1", "none"), _resource()])
    bench.add("one-fails-down", [10, 10], [_resource(), _custom("External", "Value", "1", "none")], behavior=AT_ONCE)
    bench.add("up-stabilized", [200], behavior={"scaleUp": {"stabilizationWindowSeconds": 600}})
    bench.add("up-max", [700] * 3, behavior=_policy("scaleUp", "Max", ("Pods", 1), ("Percent", 50)))
    bench.add("up-min", [700] * 3, behavior=_policy("scaleUp", "Min", ("Pods", 1), ("Percent", 50)))
    bench.add("up-disabled", [700], behavior=_policy("scaleUp", "Disabled", ("Pods", 1)))
    bench.add("down-max", [10], replicas=9, behavior=_policy("scaleDown", "Max", ("Pods", 1), ("Percent", 50)))
    bench.add("down-min", [10], replicas=9, behavior=_policy("scaleDown", "Min", ("Pods", 1), ("Percent", 50)))
    bench.add("shared", [50])
    bench.add("shared-too", [], replicas=1, selector="app=shared")
    with extension_server(case, bench.answer) as backend:
        register(case, "metrics.k8s.io", "v1beta1", backend)
        register(case, "custom.metrics.k8s.io", "v1beta2", backend)
        register(case, "external.metrics.k8s.io", "v1beta1", backend)
        bench.run()
        case.record("requests", sorted(each for each in bench.asked if "/metrics.k8s.io" not in each or "=up" in each))
        case.get(case.path("horizontalpodautoscalers/up", "autoscaling/v1"), pick=lambda seen: seen["status"])
        case.kubectl("get", "hpa", "up", "memory", "pods", "object-average", "external", "one-fails-up")
