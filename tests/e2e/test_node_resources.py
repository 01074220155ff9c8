"""Resizes, attached volumes and devices, on nodes that have an agent. The parity cases have only nodes without one."""

import json

from harness.cluster import NODES, Cluster
from harness.kubectl import Kubectl, Object, condition, is_ready
from harness.programs import run
from harness.waiting import eventually

from tools.launcher import built

DRIVER = "disks.example.com"
SIZE = {"storage": "1Gi"}


def create(kubectl: Kubectl, *manifests: Object) -> None:
    kubectl("create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))


def manifest(version: str, kind: str, name: str, **spec: object) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def pod(name: str, container: Object | None = None, **spec: object) -> Object:
    return manifest("v1", "Pod", name, containers=[{"name": "app", "image": "app"} | (container or {})], **spec)


def requesting(**requests: str) -> Object:
    return {"resources": {"requests": requests}}


def resize(kubectl: Kubectl, name: str, **requests: str) -> Object:
    """Resizes the pod, and returns it once its node has answered."""
    patch = {"spec": {"containers": [{"name": "app"} | requesting(**requests)]}}
    resized = kubectl("patch", "pod", name, "--subresource=resize", f"--patch={json.dumps(patch)}", "--output=json")
    generation = json.loads(resized)["metadata"]["generation"]
    kubectl.wait(f"jsonpath={{.status.observedGeneration}}={generation}", f"pod/{name}")
    return kubectl.get("pod", name)


def held(of: Object) -> tuple[str | None, str, str, int]:
    """Why the resize is pending, the CPU that is allocated, the CPU that the container has, and its restarts."""
    status = of["status"]["containerStatuses"][0]
    pending = condition(of, "PodResizePending").get("reason")
    return pending, status["allocatedResources"]["cpu"], status["resources"]["requests"]["cpu"], status["restartCount"]


def test_a_resize_waits_for_room_and_restarts_only_by_policy(new_cluster: Cluster) -> None:
    flags = ("--nodes=1", "--capacity=cpu=4,memory=8Gi")
    kubectl = new_cluster.up(*flags).kubectl
    policy = {"resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]}
    create(kubectl, pod("p", requesting(cpu="1", memory="1Gi") | policy), pod("other", requesting(cpu="2")))
    kubectl.wait("condition=Ready", "pod/p", "pod/other")
    assert held(resize(kubectl, "p", cpu="2")) == (None, "2", "2", 0)
    assert held(resize(kubectl, "p", cpu="5")) == ("Infeasible", "2", "2", 0)
    assert held(resize(kubectl, "p", cpu="3")) == ("Deferred", "2", "2", 0)

    new_cluster.server.stop()
    new_cluster.up(*flags)
    run(built("coracle"), "settle", "--quiet=50ms", env=kubectl.env)
    assert held(kubectl.get("pod", "p")) == ("Deferred", "2", "2", 0)
    resize(kubectl, "other", cpu="1")
    eventually("the resize is accepted", lambda: held(kubectl.get("pod", "p")) == (None, "3", "3", 0))

    resize(kubectl, "p", memory="2Gi")
    kubectl.wait("jsonpath={.status.containerStatuses[0].restartCount}=1", "pod/p")
    restarted = kubectl.get("pod", "p")
    assert restarted["status"]["containerStatuses"][0]["resources"]["requests"]["memory"] == "2Gi"
    assert not condition(restarted, "PodResizeInProgress")
    reasons = {"ResizeInfeasible", "ResizeDeferred", "ResizeCompleted", "Killing"}
    eventually("the events are recorded", lambda: reasons <= kubectl.event_reasons("p"))


def test_a_volume_is_attached_to_one_node_at_a_time(kubectl: Kubectl) -> None:
    def attachments() -> list[tuple[str, bool]]:
        return [(each["spec"]["nodeName"], each["status"]["attached"]) for each in kubectl.items("volumeattachments")]

    def volumes_of(node: str) -> list[int]:
        status = kubectl.get("node", node)["status"]
        return [len(status.get(field, [])) for field in ("volumesAttached", "volumesInUse")]

    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    first, second = NODES[:2]
    create(
        kubectl,
        manifest("storage.k8s.io/v1", "CSIDriver", DRIVER),
        manifest(
            "v1", "PersistentVolume", "data", capacity=SIZE, csi={"driver": DRIVER, "volumeHandle": "1"}, **shared
        ),
        manifest("v1", "PersistentVolumeClaim", "data", resources={"requests": SIZE}, **shared),
        pod("p", nodeName=first, volumes=volumes),
    )
    eventually("the attachment is requested", lambda: attachments() == [(first, False)])
    eventually("the agent waits for the volume", lambda: volumes_of(first) == [0, 1])
    assert kubectl.get("pod", "p")["status"]["phase"] == "Pending"
    (name,) = kubectl.names("volumeattachments")
    attached = '--patch={"status": {"attached": true}}'
    kubectl("patch", "volumeattachment", name, "--subresource=status", "--type=merge", attached)
    kubectl.wait("condition=Ready", "pod/p")

    # Without its CSIDriver, no attacher is expected, and Coracle answers in its place.
    kubectl("delete", "csidriver", DRIVER)
    create(kubectl, pod("q", nodeName=second, volumes=volumes))
    eventually("the second pod is refused the volume", lambda: "FailedAttachVolume" in kubectl.event_reasons("q"))
    assert not is_ready(kubectl.get("pod", "q"))
    kubectl("delete", "pod", "p")
    kubectl.wait("condition=Ready", "pod/q")
    assert (attachments(), volumes_of(first), volumes_of(second)) == ([(second, True)], [0, 0], [1, 1])


def test_a_pod_starts_only_with_its_device(kubectl: Kubectl) -> None:
    group = "resource.k8s.io/v1"
    node = NODES[-1]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    devices = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    create(
        kubectl,
        manifest(group, "DeviceClass", "gpu"),
        manifest(group, "ResourceSlice", node, driver=DRIVER, pool=pool, nodeName=node, devices=[{"name": "gpu-0"}]),
        manifest(group, "ResourceClaimTemplate", "gpu", spec=devices),
        pod("first", resourceClaims=claims),
    )
    assert kubectl.wait_for_ready_pod("first") == node
    create(kubectl, pod("second", resourceClaims=claims), pod("bound", resourceClaims=claims, nodeName=node))
    assert "cannot allocate all claims" in kubectl.wait_for_unschedulable("second")
    kubectl("delete", "pod", "first")
    assert kubectl.wait_for_ready_pod("second") == node
    eventually("the agent says why it waits", lambda: "FailedPrepareDynamicResources" in kubectl.event_reasons("bound"))
    assert kubectl.get("pod", "bound")["status"]["phase"] == "Pending"
