"""Real containers get the pod features of Kubernetes 1.35 and 1.36."""

from collections.abc import Iterator

import pytest
from harness import signer
from harness.docker import IDLE, Pods, one_node
from harness.waiting import eventually

SCRATCH = {"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}
VOLUMES = [{"name": "scratch", "emptyDir": {}}]


@pytest.fixture(scope="module")
def pods(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pods]:
    with one_node(tmp_path_factory.mktemp("features"), "--kubernetes-version=1.36", *signer.FLAGS) as pods:
        yield pods


def test_an_image_volume_has_the_files_of_its_image(pods: Pods) -> None:
    volumes = [{"name": "tools", "image": {"reference": pods.image}}]
    whole = {"name": "tools", "mountPath": "/whole"}
    part = {"name": "tools", "mountPath": "/part", "subPath": "bin"}
    pods.create("tools", pods.container(volumeMounts=[whole, part]), volumes=volumes)
    pods.create("no-path", pods.container(volumeMounts=[part | {"subPath": "absent"}]), volumes=volumes)
    absent = [{"name": "tools", "image": {"reference": f"{pods.image}-absent", "pullPolicy": "Never"}}]
    pods.create("no-image", pods.container(volumeMounts=[whole]), volumes=absent)

    pods.kubectl.wait_for_ready_pod("tools")
    assert pods.sh("tools", "cmp /bin/busybox /whole/bin/busybox; /part/busybox echo runs") == "runs"
    assert "Read-only" in pods.sh("tools", "touch /whole/new 2>&1 || true")
    assert "absent" in pods.wait_for_state("no-path", "waiting", "CreateContainerConfigError")["message"]
    assert "-absent" in pods.wait_for_state("no-image", "waiting", "ErrImageNeverPull")["message"]
    uid = pods.kubectl.get("pod", "tools")["metadata"]["uid"]
    pods.kubectl("delete", "pod", "tools")
    eventually("the copy is removed", lambda: not pods.leftovers(uid))


def test_a_container_gets_variables_from_a_file_and_its_overridden_host_name(pods: Pods) -> None:
    def variable(key: str, optional: bool = False) -> dict[str, object]:
        selector = {"volumeName": "scratch", "path": "env", "key": key, "optional": optional}
        return {"name": key, "valueFrom": {"fileKeyRef": selector}}

    writer = pods.container("echo \"MODE='a b' # note\" >/scratch/env", name="writer", **SCRATCH)
    spec = {"initContainers": [writer], "volumes": VOLUMES}
    reader = pods.container(env=[variable("MODE"), variable("EXTRA", optional=True)])
    pods.create("reader", reader, hostname="ignored", subdomain="too", hostnameOverride="a.example.com", **spec)
    pods.create("no-key", pods.container(env=[variable("EXTRA")]), **spec)
    pods.kubectl.wait_for_ready_pod("reader")
    assert pods.sh("reader", 'echo "$MODE,${EXTRA-unset},$(hostname)"') == "a b,unset,a.example.com"
    assert '"EXTRA" not found' in pods.wait_for_state("no-key", "waiting", "CreateContainerConfigError")["message"]


def test_a_restart_of_all_containers_runs_the_init_container_again_and_keeps_the_volumes(pods: Pods) -> None:
    rule = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [88]}}
    script = f'[ "$(wc -l </scratch/runs)" = 2 ] || exit 88; {IDLE}'
    main = pods.container(script, restartPolicy="Never", restartPolicyRules=[rule], **SCRATCH)
    setup = pods.container("echo run >>/scratch/runs", name="setup", **SCRATCH)
    pods.create(
        "gang", main, pods.container(name="peer"), initContainers=[setup], volumes=VOLUMES, restartPolicy="Never"
    )
    eventually("the peer restarts", lambda: pods.status("gang", 1)["restartCount"] == 1)
    pods.kubectl.wait_for_ready_pod("gang")
    assert pods.sh("gang", "cat /scratch/runs").split() == ["run", "run"]


def test_a_projected_volume_has_a_trust_bundle_and_the_pods_certificate(pods: Pods) -> None:
    kubectl = pods.kubectl
    bundle = {"signerName": "kubernetes.io/kube-apiserver-serving", "labelSelector": {}, "path": "ca"}
    sources = [{"clusterTrustBundle": bundle}, signer.projection(keyPath="key", certificateChainPath="chain")]
    container = pods.container(volumeMounts=[{"name": "tls", "mountPath": "/tls"}])
    pods.create("trusting", container, volumes=[{"name": "tls", "projected": {"sources": sources}}])
    chain = signer.issue(kubectl, signer.pending_request(kubectl, "trusting"))
    kubectl.wait_for_ready_pod("trusting")
    assert pods.sh("trusting", "cat /tls/ca") == kubectl.get("configmap/kube-root-ca.crt")["data"]["ca.crt"].strip()
    assert pods.sh("trusting", "cd /tls; cat key chain | cmp - bundle; cat chain") == chain.strip()
