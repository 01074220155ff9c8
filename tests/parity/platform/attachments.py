"""VolumeAttachments, the volumes in a node's status, and the limits that CSI drivers give the scheduler."""

import hashlib

from harness import add_node, meta, place, pod, set_phase

STORAGE = "/apis/storage.k8s.io/v1"
ATTACHMENTS = f"{STORAGE}/volumeattachments"
MANAGED = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
AT_ONCE = {"gracePeriodSeconds": 0}
SIZE = {"storage": "1Gi"}


def _driver(case):
    return f"{case.id}.example.com"


def _add_managed_node(case, suffix):
    node = add_node(case, suffix)
    case.must_patch(f"/api/v1/nodes/{node}", {"metadata": {"annotations": MANAGED}})
    return node


def _add_volume(case, claim, mode="ReadWriteOnce", driver=None):
    """A volume and the claim of this name that is bound to it."""
    shared = {"accessModes": [mode], "storageClassName": case.id}
    volume = {"capacity": SIZE, "csi": {"driver": driver or _driver(case), "volumeHandle": claim}}
    volume["claimRef"] = {"namespace": case.id, "name": claim}
    case.must_create("/api/v1/persistentvolumes", meta(f"{case.id}-{claim}") | {"spec": shared | volume})
    wanted = {"volumeName": f"{case.id}-{claim}", "resources": {"requests": SIZE}}
    case.must_create(case.path("persistentvolumeclaims"), meta(claim) | {"spec": shared | wanted})
    case.wait(lambda: case.read(case.path(f"persistentvolumeclaims/{claim}"))["status"]["phase"] == "Bound")
    case.wait_for_caches(0.2)


def _using(pod_name, *claims, **spec):
    return pod(
        pod_name, volumes=[{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims], **spec
    )


def _run(case, pod_name, node, *claims):
    case.must_create(case.path("pods"), _using(pod_name, *claims, nodeName=node))


def _path(case, claim, node):
    return f"{ATTACHMENTS}/csi-{hashlib.sha256(f'{claim}{_driver(case)}{node}'.encode()).hexdigest()}"


def _attach(case, claim, node):
    """Answers a VolumeAttachment as a driver's attacher would."""
    case.wait(lambda: case.read(_path(case, claim, node)))
    case.must_patch(f"{_path(case, claim, node)}/status", {"status": {"attached": True, "attachError": None}})


def _attached(case, node):
    return case.read(f"/api/v1/nodes/{node}")["status"].get("volumesAttached", [])


def _attachments(case):
    specs = [each["spec"] for each in case.read(ATTACHMENTS)["items"] if case.id in each["spec"]["attacher"]]
    return sorted([each["source"]["persistentVolumeName"], each["nodeName"]] for each in specs)


def _set_in_use(case, node, *claims):
    in_use = [f"kubernetes.io/csi/{_driver(case)}^{each}" for each in claims]
    case.must_patch(f"/api/v1/nodes/{node}/status", {"status": {"volumesInUse": in_use}})
    case.wait_for_caches(0.3)


def _event(case, pod_name, reason):
    selector = f"involvedObject.name%3D{pod_name},reason%3D{reason}"
    event = case.wait(lambda: case.read(case.path(f"events?fieldSelector={selector}"))["items"][0])
    case.record(f"{reason} of {pod_name}", {key: event[key] for key in ("type", "source", "message")})


def _limit(case, node, count):
    drivers = [{"name": _driver(case), "nodeID": node, "allocatable": {"count": count}}]
    case.must_create(f"{STORAGE}/csinodes", meta(node) | {"spec": {"drivers": drivers}})


def _wait_for_node(case, pod_name, label):
    case.wait(lambda: case.read(case.path(f"pods/{pod_name}"))["spec"]["nodeName"], label)


def volume_is_attached_while_a_pod_needs_it(case):
    node = _add_managed_node(case, "a")
    _add_volume(case, "data")
    _run(case, "p", node, "data")
    made = case.wait(lambda: case.read(_path(case, "data", node)))
    case.record("attachment", [sorted(made["metadata"]), made["spec"], made["status"]])
    case.record("before it is attached", _attached(case, node))
    case.must_patch(f"{_path(case, 'data', node)}/status", {"status": {"attachError": {"message": "no disk"}}})
    _event(case, "p", "FailedAttachVolume")
    _attach(case, "data", node)
    case.wait(lambda: _attached(case, node), "attached")
    _event(case, "p", "SuccessfulAttachVolume")
    set_phase(case, "p", "Succeeded")
    case.wait(lambda: not _attachments(case) and not _attached(case, node), "detached")


def volume_for_one_node_waits_until_the_other_has_unmounted_it(case):
    first = _add_managed_node(case, "a")
    second = _add_managed_node(case, "b")
    _add_volume(case, "once")
    _add_volume(case, "many", "ReadWriteMany")
    _run(case, "p", first, "once", "many")
    _attach(case, "once", first)
    _attach(case, "many", first)
    case.wait(lambda: len(_attached(case, first)) == 2)
    _set_in_use(case, first, "once")
    _run(case, "q", second, "once", "many")
    _event(case, "q", "FailedAttachVolume")
    _attach(case, "many", second)
    case.record("while both pods exist", _attachments(case))
    case.delete_unrecorded(case.path("pods/p"), AT_ONCE)
    case.wait(lambda: not case.read(_path(case, "many", first)))
    case.record("while it is mounted", [_attachments(case), _attached(case, first)])
    _set_in_use(case, first)
    _attach(case, "once", second)
    case.record("afterwards", _attachments(case))


def node_that_is_out_of_service_loses_its_volumes_at_once(case):
    node = _add_managed_node(case, "a")
    _add_volume(case, "data")
    _run(case, "p", node, "data")
    _attach(case, "data", node)
    case.wait(lambda: _attached(case, node))
    _set_in_use(case, node, "data")
    case.delete_unrecorded(case.path("pods/p"), AT_ONCE)
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    case.must_patch(f"/api/v1/nodes/{node}", {"spec": {"taints": [taint]}})
    case.wait(lambda: not _attachments(case) and not _attached(case, node), "detached")


def only_some_volumes_and_nodes_get_attachments(case):
    managed = _add_managed_node(case, "a")
    plain = add_node(case, "b")
    case.must_create(f"{STORAGE}/csidrivers", meta(f"nfs.{_driver(case)}") | {"spec": {"attachRequired": False}})
    _add_volume(case, "nfs", driver=f"nfs.{_driver(case)}")
    _add_volume(case, "unmanaged")
    _add_volume(case, "disk")
    source = {"persistentVolumeName": f"{case.id}-unmanaged"}
    foreign = {"attacher": _driver(case), "nodeName": managed, "source": source}
    case.must_create(ATTACHMENTS, meta(case.id) | {"spec": foreign})
    _run(case, "elsewhere", plain, "unmanaged")
    _run(case, "p", managed, "nfs", "disk")
    _attach(case, "disk", managed)
    case.wait(lambda: _attached(case, managed), "attached")
    case.record("attachments", _attachments(case))


def attachment_without_a_pod_counts_against_the_limit(case):
    node = add_node(case, "a")
    _limit(case, node, 1)
    _add_volume(case, "left")
    _add_volume(case, "new")
    spec = {"attacher": _driver(case), "nodeName": node, "source": {"persistentVolumeName": f"{case.id}-left"}}
    case.must_create(ATTACHMENTS, meta(case.id) | {"spec": spec})
    case.wait_for_caches(0.3)
    place(case, _using("same", "left"))
    case.delete_unrecorded(case.path("pods/same"), AT_ONCE)
    place(case, _using("p", "new"))
    case.delete_unrecorded(f"{ATTACHMENTS}/{case.id}")
    _wait_for_node(case, "p", "once it is detached")


def limit_counts_a_shared_volume_once(case):
    node = add_node(case, "a")
    _limit(case, node, 2)
    for each in "abc":
        _add_volume(case, each)
    place(case, _using("three", "a", "b", "c"))
    case.delete_unrecorded(case.path("pods/three"), AT_ONCE)
    place(case, _using("first", "a", "b"))
    place(case, _using("second", "a"))
    place(case, _using("third", "c"))
    set_phase(case, "first", "Succeeded")
    _wait_for_node(case, "third", "once a volume is free")


def volume_is_provisioned_only_where_the_driver_has_room(case):
    def add_capacity(node, **amounts):
        topology = {"matchLabels": {"kubernetes.io/hostname": node}}
        capacity = meta(node) | {"storageClassName": case.id, "nodeTopology": topology, **amounts}
        case.must_create(case.path("csistoragecapacities", "storage.k8s.io/v1"), capacity)

    case.must_create(f"{STORAGE}/csidrivers", meta(_driver(case)) | {"spec": {"storageCapacity": True}})
    delayed = {"provisioner": _driver(case), "volumeBindingMode": "WaitForFirstConsumer"}
    case.must_create(f"{STORAGE}/storageclasses", meta(case.id) | delayed)
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": case.id, "resources": {"requests": SIZE}}
    case.must_create(case.path("persistentvolumeclaims"), meta("c") | {"spec": spec})
    add_capacity(f"{case.id}-a", capacity="10Gi", maximumVolumeSize="500Mi")
    add_node(case, "a")
    second = add_node(case, "b")
    place(case, _using("p", "c"))
    add_capacity(second, capacity="1Gi")
    claim = case.path("persistentvolumeclaims/c")
    case.wait(lambda: case.read(claim)["metadata"]["annotations"]["volume.kubernetes.io/selected-node"], "selected")
