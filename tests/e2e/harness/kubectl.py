"""The real kubectl, pointed at one cluster."""

import json
from pathlib import Path
from typing import Any

from harness.programs import EXAMPLES, installed, run, run_failing, try_run
from harness.waiting import TIMEOUT_SECONDS, eventually
from tools.launcher import Argument

WALKTHROUGHS = EXAMPLES / "walkthroughs"
TIMEOUT = f"--timeout={TIMEOUT_SECONDS}s"

Object = dict[str, Any]


def condition(of: Object, kind: str) -> Object:
    """Returns the object's condition of this type, or an empty dict."""
    return next((each for each in of.get("status", {}).get("conditions", []) if each["type"] == kind), {})


def is_ready(of: Object) -> bool:
    return condition(of, "Ready").get("status") == "True"


def is_terminating(of: Object) -> bool:
    return "deletionTimestamp" in of["metadata"]


class Kubectl:
    def __init__(self, kubeconfig: Path, cache: Path) -> None:
        self.program = installed("kubectl")
        self.env = {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": str(cache), "KUBERC": "off"}

    def __call__(self, *arguments: Argument, stdin: str = "") -> str:
        return run(self.program, *arguments, env=self.env, stdin=stdin)

    def succeeds(self, *arguments: Argument) -> bool:
        return try_run(self.program, *arguments, env=self.env).returncode == 0

    def run_failing(self, *arguments: Argument) -> str:
        return run_failing(self.program, *arguments, env=self.env)

    def apply(self, *manifests: str) -> None:
        """Applies manifests, whose paths are relative to examples/walkthroughs."""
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

    def wait_for_ready_pod(self, pod: str) -> str:
        """Waits until the pod is ready, and returns its node."""
        self.wait("condition=Ready", f"pod/{pod}")
        return str(self.get("pod", pod)["spec"]["nodeName"])

    def wait_for_unschedulable(self, pod: str) -> str:
        """Waits until the scheduler gives up on the pod, and returns why."""
        self.wait("condition=PodScheduled=False", f"pod/{pod}")
        return str(condition(self.get("pod", pod), "PodScheduled")["message"])

    def wait_for_rollout(self, workload: str) -> None:
        self("rollout", "status", workload, TIMEOUT)

    def nodes_of(self, app: str) -> list[str]:
        """Returns the node of each of the app's ready pods, sorted."""
        pods = self.items("pods", f"--selector=app={app}")
        return sorted(pod["spec"]["nodeName"] for pod in pods if is_ready(pod) and not is_terminating(pod))

    def event_reasons(self, name: str) -> set[str]:
        return {event["reason"] for event in self.items("events", f"--field-selector=involvedObject.name={name}")}

    def wait_for_nodes(self, count: int) -> None:
        """Waits until there are `count` nodes, and a new pod could run on any of them."""

        def all_take_pods() -> bool:
            nodes = self.items("nodes")
            return count == sum(is_ready(node) and not node["spec"].get("taints") for node in nodes)

        eventually(f"{count} nodes are ready and untainted", all_take_pods)
        self.wait("create", "serviceaccount/default")
