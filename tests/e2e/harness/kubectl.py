"""The real kubectl, pointed at one cluster."""

import json
from pathlib import Path
from typing import Any

from harness.programs import EXAMPLES, Argument, attempt, installed, refused, run
from harness.waiting import PATIENCE_SECONDS, eventually

WALKTHROUGHS = EXAMPLES / "walkthroughs"
TIMEOUT = f"--timeout={PATIENCE_SECONDS}s"

Object = dict[str, Any]


def condition(of: Object, kind: str) -> Object:
    """Empty while the object has no such condition."""
    return next((each for each in of.get("status", {}).get("conditions", []) if each["type"] == kind), {})


def is_ready(of: Object) -> bool:
    return condition(of, "Ready").get("status") == "True"


def is_leaving(of: Object) -> bool:
    return "deletionTimestamp" in of["metadata"]


class Kubectl:
    def __init__(self, kubeconfig: Path, cache: Path) -> None:
        self.program = installed("kubectl")
        self.env = {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": str(cache), "KUBERC": "off"}

    def __call__(self, *arguments: Argument, stdin: str = "") -> str:
        return run(self.program, *arguments, env=self.env, stdin=stdin)

    def succeeds(self, *arguments: Argument) -> bool:
        return attempt(self.program, *arguments, env=self.env).returncode == 0

    def refused(self, *arguments: Argument) -> str:
        return refused(self.program, *arguments, env=self.env)

    def apply(self, *manifests: str) -> None:
        """Takes paths below examples/walkthroughs."""
        self("apply", *(f"--filename={WALKTHROUGHS / each}" for each in manifests))

    def get(self, *arguments: str) -> Object:
        found: Object = json.loads(self("get", *arguments, "--output=json"))
        return found

    def items(self, *arguments: str) -> list[Object]:
        return list(self.get(*arguments)["items"])

    def names(self, *arguments: str) -> set[str]:
        return {each["metadata"]["name"] for each in self.items(*arguments)}

    def wait(self, until: str, *arguments: str) -> None:
        self("wait", f"--for={until}", TIMEOUT, *arguments)

    def running(self, pod: str) -> str:
        """Waits until the pod is ready, and returns its node."""
        self.wait("condition=Ready", f"pod/{pod}")
        return str(self.get("pod", pod)["spec"]["nodeName"])

    def unschedulable(self, pod: str) -> str:
        """Waits until the scheduler gives up on the pod, and returns why."""
        self.wait("condition=PodScheduled=False", f"pod/{pod}")
        return str(condition(self.get("pod", pod), "PodScheduled")["message"])

    def rolled_out(self, workload: str) -> None:
        self("rollout", "status", workload, TIMEOUT)

    def nodes_of(self, app: str) -> list[str]:
        """Where the app's ready pods are, in order, with repeats."""
        pods = self.items("pods", f"--selector=app={app}")
        return sorted(pod["spec"]["nodeName"] for pod in pods if is_ready(pod) and not is_leaving(pod))

    def event_reasons(self, name: str) -> set[str]:
        return {event["reason"] for event in self.items("events", f"--field-selector=involvedObject.name={name}")}

    def await_nodes(self, count: int) -> None:
        """Waits until a pod that is applied now could run on any of them."""

        def all_take_pods() -> bool:
            nodes = self.items("nodes")
            return count == sum(is_ready(node) and not node["spec"].get("taints") for node in nodes)

        eventually(f"{count} nodes are ready and untainted", all_take_pods)
        self.wait("create", "serviceaccount/default")
