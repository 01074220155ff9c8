"""Controllers that were written for Kubernetes, against `coracle up --api-only`."""

import re
import sys
from collections import Counter
from pathlib import Path

from harness.cluster import NODES, Cluster
from harness.kubectl import Kubectl
from harness.programs import EXAMPLES, installed
from harness.waiting import eventually

from tools.launcher import Process

KOPF = EXAMPLES / "operator-python"
# A controller whose cache is slightly stale gets this error on Kubernetes too, and retries.
CONFLICT = "the object has been modified"


def repeated_errors(process: Process) -> list[str]:
    """The lines of code that logged an error or a warning more than twice, each with what it last said."""
    logged = re.findall(r"^[EWF]\d{4} \S+ +\d+ (\S+)\] (.*)", process.output(), re.MULTILINE)
    logged = [(place, text) for place, text in logged if CONFLICT not in text]
    counts = Counter(place for place, _ in logged)
    return [f"{place}: {text}" for place, text in dict(logged).items() if counts[place] > 2]


def test_kubernetes_own_scheduler_and_controllers_roll_out_a_deployment_on_our_agents(new_cluster: Cluster) -> None:
    cluster = new_cluster.up("--api-only")
    kubectl = new_cluster.kubectl
    shared = (f"--kubeconfig={cluster.kubeconfig}", "--secure-port=0", "--leader-elect")
    flags = {
        "kube-scheduler": [],
        "kube-controller-manager": [
            "--allocate-node-cidrs",
            "--cluster-cidr=10.128.0.0/9",
            f"--flex-volume-plugin-dir={cluster.dir.parent / 'plugins'}",
        ],
    }
    programs = [cluster.processes.start(name, installed(name), *shared, *own) for name, own in flags.items()]
    for node in NODES:
        cluster.start_agent(node, kubeconfig=cluster.kubeconfig)
    kubectl.wait_for_nodes(len(NODES))

    kubectl.apply("web.yaml")
    kubectl("expose", "deployment/web", "--port=80")
    kubectl.wait_for_rollout("deployment/web")
    kubectl("set", "image", "deployment/web", "app=nginx:1.30")
    kubectl.wait_for_rollout("deployment/web")
    eventually("the old pods are gone", lambda: len(kubectl.names("pods")) == 6)
    assert {pod["spec"]["containers"][0]["image"] for pod in kubectl.items("pods")} == {"nginx:1.30"}
    assert set(kubectl.nodes_of("web")) == set(NODES)
    assert kubectl.items("endpointslices", "--selector=kubernetes.io/service-name=web")

    kubectl("delete", "deployment/web")
    eventually("its pods are collected", lambda: not kubectl.names("pods"))
    for name, program in zip(flags, programs, strict=True):
        lease = kubectl.get("lease", name, "--namespace=kube-system")["spec"]
        assert lease["holderIdentity"] and lease["renewTime"] > lease["acquireTime"]
        program.check_alive()
        assert not repeated_errors(program)


def test_a_kopf_operator_runs_under_its_own_role(new_cluster: Cluster, tmp_path: Path) -> None:
    cluster = new_cluster.up("--api-only")
    kubectl = new_cluster.kubectl
    kubectl("apply", "-f", KOPF / "install.yaml")
    kubectl.wait("condition=Established", "crd/greetings.examples.coracle.dev")
    (tmp_path / "greeter.kubeconfig").write_text(cluster.kubeconfig.read_text())
    greeter = Kubectl(tmp_path / "greeter.kubeconfig", tmp_path / "cache")
    greeter("config", "set-credentials", "admin", f"--token={kubectl('create', 'token', 'greeter').strip()}")
    assert "Forbidden" in greeter.run_failing("get", "secrets")
    command = (sys.executable, "-m", "kopf", "run", "--all-namespaces", "--standalone", KOPF / "greeter.py")
    operator = cluster.processes.start("kopf", *command, env=greeter.env)

    kubectl("apply", "-f", KOPF / "greeting.yaml")
    operator.wait_for_output("Creation is processed")
    kubectl.wait("jsonpath={.status.text}=Hello, world!", "greeting/first")
    kubectl("patch", "greeting/first", "--type=merge", "-p", '{"spec": {"salutation": "Ahoy"}}')
    eventually("the column shows the new text", lambda: "Ahoy, world!" in kubectl("get", "greetings"))
    assert kubectl.get("greeting/first")["metadata"]["finalizers"]

    kubectl("delete", "greeting/first")
    eventually("it says goodbye", lambda: "Goodbye" in kubectl.event_reasons("first"))
    assert operator.stop() == 0
    assert not re.findall(r".*\[(?:ERROR|WARNING) *\].*", operator.output())
