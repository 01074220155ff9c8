"""PersistentVolumeClaims in the Docker runtime."""

import json
from collections.abc import Iterator
from typing import Any

import pytest
from harness.cluster import Cluster
from harness.docker import Pods, free_pod_range, labelled, one_node
from harness.kubectl import Object
from harness.programs import run
from harness.waiting import eventually

from tools.launcher import built

REQUEST = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture(scope="module")
def pods(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pods]:
    with one_node(tmp_path_factory.mktemp("claims")) as pods:
        yield pods


def volume_of(pods: Pods, claim: str) -> Object:
    pods.kubectl.wait("jsonpath={.status.phase}=Bound", f"pvc/{claim}")
    return pods.kubectl.get("pv", pods.kubectl.get("pvc", claim)["spec"]["volumeName"])


def data_of(volume: Object) -> list[str]:
    return labelled(f"coracle.dev/persistent-volume={volume['metadata']['name']}")


def create_user(pods: Pods, name: str, source: Object, container: Object, sub_path: str = "", **spec: Any) -> None:
    container["volumeMounts"] = [{"name": "data", "mountPath": "/data", "subPath": sub_path}]
    pods.create(name, container, volumes=[{"name": "data", "persistentVolumeClaim": source}], **spec)


def use(pods: Pods, source: Object, script: str, **spec: Any) -> str:
    """Runs the script in a pod that has the claim at /data, deletes the pod, and returns its log."""
    create_user(pods, "user", source, pods.container(script), restartPolicy="Never", **spec)
    pods.wait_for_state("user", "terminated")
    log = pods.kubectl("logs", "user")
    pods.kubectl("delete", "pod", "user")
    return log


def test_data_outlasts_its_pods_and_follows_the_reclaim_policy(pods: Pods) -> None:
    kubectl = pods.kubectl
    pods.apply("PersistentVolumeClaim", "first", spec=REQUEST)
    volume = volume_of(pods, "first")
    name = volume["metadata"]["name"]
    script = "umask 077; mkdir /data/in; echo kept >/data/in/file"
    assert use(pods, {"claimName": "first"}, script, securityContext={"runAsUser": 1000}) == ""

    kubectl("patch", "pv", name, "--patch", json.dumps({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}))
    kubectl("delete", "pvc/first", f"pv/{name}")
    del volume["spec"]["claimRef"]
    provisioned = {"pv.kubernetes.io/provisioned-by": "coracle.dev/simulated"}
    again = {**volume, "metadata": {"name": "again", "annotations": provisioned}, "status": {}}
    kubectl("create", "--filename=-", stdin=json.dumps(again))
    pods.apply("PersistentVolumeClaim", "second", spec={**REQUEST, "volumeName": "again"})
    another_user = {"runAsUser": 2000, "fsGroup": 3000}
    assert use(pods, {"claimName": "second"}, "cat /data/file", sub_path="in", securityContext=another_user) == "kept\n"
    assert "Read-only" in use(pods, {"claimName": "second", "readOnly": True}, "touch /data/new")

    assert len(data_of(volume)) == 1
    kubectl("delete", "pvc", "second")
    eventually("the data is removed", lambda: not data_of(volume))


def test_a_claim_gives_no_way_to_the_host(pods: Pods) -> None:
    host = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/absent"}}
    pods.apply("PersistentVolume", "host", spec=host)
    pods.apply("PersistentVolumeClaim", "host", spec={**REQUEST, "storageClassName": "", "volumeName": "host"})
    pods.apply("PersistentVolumeClaim", "shared", spec=REQUEST)
    create_user(pods, "writer", {"claimName": "shared"}, pods.container())
    pods.kubectl.wait_for_ready_pod("writer")
    create_user(pods, "host", {"claimName": "host"}, pods.container())
    create_user(pods, "below", {"claimName": "shared"}, pods.container(), sub_path="below")
    # One pod can name the same claim in two volumes.
    pods.apply("PersistentVolumeClaim", "twice", spec=REQUEST)
    whole = pods.container(name="whole", volumeMounts=[{"name": "one", "mountPath": "/data"}])
    part = pods.container(volumeMounts=[{"name": "two", "mountPath": "/data", "subPath": "below"}])
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": "twice"}} for name in ("one", "two")]
    pods.create("twice", part, initContainers=[{**whole, "restartPolicy": "Always"}], volumes=volumes)
    replaceable = "another container can replace"
    for pod, why in (("host", 'the host path "/absent"'), ("below", replaceable), ("twice", replaceable)):
        assert why in pods.wait_for_state(pod, "waiting", "CreateContainerConfigError")["message"]


def test_data_outlasts_a_restart_of_the_cluster_until_it_is_cleaned_up(pods: Pods, new_cluster: Cluster) -> None:
    cluster = new_cluster.up("--runtime=docker", "--nodes=1", f"--cluster-cidr={free_pod_range()}")
    own = Pods(cluster.kubectl, pods.image)
    try:
        own.apply("PersistentVolumeClaim", "kept", spec=REQUEST)
        volume = volume_of(own, "kept")
        assert use(own, {"claimName": "kept"}, "echo kept >/data/file") == ""
        assert cluster.server.stop() == 0
        cluster.start_server()
        assert use(own, {"claimName": "kept"}, "cat /data/file") == "kept\n"
    finally:
        cluster.server.stop()
        run(built("coracle-agent"), "--clean-up", f"--kubeconfig={cluster.kubeconfig}")
    assert not data_of(volume)
