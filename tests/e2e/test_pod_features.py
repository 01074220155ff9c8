"""What nodes and controllers do with the features of Kubernetes 1.35 and 1.36."""

import json
from collections.abc import Iterator
from typing import Any

import pytest
from harness.cluster import Cluster
from harness.docker import Pods
from harness.kubectl import Object, condition
from harness.programs import Processes, run
from harness.waiting import eventually

from tools.launcher import built

DEVICES = "resource.k8s.io/v1"
TAINT_RULES = ("--feature-gates=DRADeviceTaintRules=true", "--runtime-config=resource.k8s.io/v1beta2=true")


@pytest.fixture(scope="module")
def pods(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pods]:
    folder = tmp_path_factory.mktemp("features")
    cluster = Cluster(Processes(folder), folder)
    cluster.up("--memory", "--nodes=2", "--kubernetes-version=1.36", *TAINT_RULES)
    yield Pods(cluster.kubectl, "app:1")
    cluster.processes.end()


def coracle(pods: Pods, *arguments: str) -> None:
    run(built("coracle"), *arguments, f"--kubeconfig={pods.kubectl.env['KUBECONFIG']}")


def create(pods: Pods, name: str, script: dict[str, str], *containers: Object, **spec: Any) -> None:
    metadata = {"name": name, "annotations": {f"sim.coracle.dev/{key}": value for key, value in script.items()}}
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers, **spec}}
    pods.kubectl("create", "--filename=-", stdin=json.dumps(manifest))


def restarting(action: str, code: int) -> Object:
    rule = {"action": action, "exitCodes": {"operator": "In", "values": [code]}}
    return {"restartPolicy": "Never", "restartPolicyRules": [rule]}


def add_class(pods: Pods, name: str, **spec: Any) -> None:
    selectors = [{"cel": {"expression": f"device.driver == '{name}.example.com'"}}]
    pods.apply("DeviceClass", name, apiVersion=DEVICES, spec={"selectors": selectors, **spec})


def add_slice(pods: Pods, driver: str, node: str, count: int = 1, name: str = "", **spec: Any) -> None:
    pool = {"name": node, "generation": 1, "resourceSliceCount": count}
    spec = {"driver": f"{driver}.example.com", "nodeName": node, "pool": pool, **spec}
    pods.apply("ResourceSlice", name or f"{driver}-{node}", apiVersion=DEVICES, spec=spec)


def add_user(pods: Pods, name: str, *constraints: Object, **request: Any) -> None:
    devices = {"requests": [{"name": "r", **request}], "constraints": constraints}
    pods.apply("ResourceClaim", name, apiVersion=DEVICES, spec={"devices": devices})
    pods.create(name, resourceClaims=[{"name": "c", "resourceClaimName": name}])


def test_only_a_container_that_mounts_an_image_volume_waits_for_its_pull(pods: Pods) -> None:
    user = pods.container(volumeMounts=[{"name": "model", "mountPath": "/model"}])
    volumes = [{"name": "model", "image": {"reference": "model:1"}}]
    script = {"pull-error.volume.model": "no such model"}
    create(pods, "model", script, user, pods.container(name="other"), volumes=volumes)
    pods.wait_for_state("model", "waiting", "ErrImagePull", "ImagePullBackOff")
    coracle(pods, "clock", "advance", "2s")
    assert 'pulling image "model:1"' in pods.wait_for_state("model", "waiting", "ImagePullBackOff")["message"]
    assert "running" in pods.status("model", 1)["state"]
    pods.kubectl("annotate", "pod", "model", "sim.coracle.dev/pull-error.volume.model-")
    coracle(pods, "clock", "advance", "30s")
    pods.kubectl.wait_for_ready_pod("model")


def test_a_rule_restarts_a_container_that_its_policy_would_not(pods: Pods) -> None:
    create(pods, "retry", {"run-for": "forever"}, pods.container(**restarting("Restart", 42)))
    pods.kubectl.wait_for_ready_pod("retry")
    coracle(pods, "pod", "crash", "retry", "--exit-code=42")
    eventually("it restarts", lambda: pods.status("retry")["restartCount"] == 1)
    coracle(pods, "pod", "crash", "retry", "--exit-code=1")
    pods.kubectl.wait("jsonpath={.status.phase}=Failed", "pod/retry")


def test_a_rule_restarts_all_containers_in_the_same_sandbox(pods: Pods) -> None:
    containers = pods.container(**restarting("RestartAllContainers", 88)), pods.container(name="peer")
    spec = {"restartPolicy": "Never", "initContainers": [pods.container(name="setup")]}
    create(pods, "gang", {"run-for": "forever"}, *containers, **spec)
    pods.kubectl.wait_for_ready_pod("gang")
    before = pods.kubectl.get("pod", "gang")["status"]
    coracle(pods, "pod", "crash", "gang", "--container=main", "--exit-code=88")
    eventually("the peer restarts", lambda: pods.status("gang", 1)["restartCount"] == 1)
    pod = pods.kubectl.get("pod", "gang")
    statuses = pod["status"]["initContainerStatuses"] + pod["status"]["containerStatuses"]
    seen = [(each["restartCount"], each["lastState"]["terminated"]["exitCode"]) for each in statuses]
    assert seen == [(1, 137), (1, 88), (1, 137)]
    assert (pod["status"]["phase"], pod["status"]["podIP"]) == ("Running", before["podIP"])
    assert condition(pod, "AllContainersRestarting")["status"] == "False"


def test_such_a_rule_needs_a_node_that_declares_the_feature(pods: Pods) -> None:
    status = {"capacity": {"pods": "10"}, "conditions": [{"type": "Ready", "status": "True"}]}
    pods.apply("Node", "old", status=status, spec={"taints": [{"key": "old", "effect": "NoSchedule"}]})
    container = pods.container(**restarting("RestartAllContainers", 88))
    pods.create("picky", container, nodeSelector={"app": "old"}, tolerations=[{"operator": "Exists"}])
    assert "1 node(s) didn't match Pod's required features" in pods.kubectl.wait_for_unschedulable("picky")
    declared = {"status": {"declaredFeatures": ["RestartAllContainersOnContainerExits"]}}
    pods.kubectl("patch", "node", "old", "--subresource=status", f"--patch={json.dumps(declared)}")
    pods.kubectl.wait("jsonpath={.spec.nodeName}=old", "pod/picky")
    pods.kubectl("delete", "node", "old")


def test_a_variable_cannot_come_from_a_file_that_no_container_can_write(pods: Pods) -> None:
    selector = {"volumeName": "scratch", "path": "env", "key": "MODE"}
    reader = pods.container(env=[{"name": "MODE", "valueFrom": {"fileKeyRef": selector}}])
    writer = pods.container(name="writer", volumeMounts=[{"name": "scratch", "mountPath": "/scratch"}])
    volumes = [{"name": "scratch", "emptyDir": {}}]
    pods.create("written", reader, initContainers=[writer], volumes=volumes)
    pods.create("unwritten", reader, volumes=volumes)
    pods.kubectl.wait_for_ready_pod("written")
    assert '"scratch"' in pods.wait_for_state("unwritten", "waiting", "CreateContainerConfigError")["message"]


def test_a_running_init_container_is_resized_in_place(pods: Pods) -> None:
    setup = pods.container(name="setup", resources={"requests": {"cpu": "100m"}})
    create(pods, "preparing", {"run-for.setup": "forever"}, pods.container(), initContainers=[setup])
    status = "jsonpath={.status.initContainerStatuses[0]"
    pods.kubectl.wait(f"{status}.state.running}}", "pod/preparing")
    patch = {"spec": {"initContainers": [{"name": "setup", "resources": {"requests": {"cpu": "200m"}}}]}}
    pods.kubectl("patch", "pod", "preparing", "--subresource=resize", f"--patch={json.dumps(patch)}")
    pods.kubectl.wait(f"{status}.resources.requests.cpu}}=200m", "pod/preparing")
    [resized] = pods.kubectl.get("pod", "preparing")["status"]["initContainerStatuses"]
    assert (resized["allocatedResources"], resized["restartCount"]) == ({"cpu": "200m"}, 0)
    pods.kubectl("delete", "pod", "preparing", "--wait=false")


def test_the_default_service_cidr_is_ready(pods: Pods) -> None:
    assert condition(pods.kubectl.get("servicecidr", "kubernetes"), "Ready")["status"] == "True"


def test_a_pod_is_nominated_while_its_volume_is_provisioned(pods: Pods) -> None:
    storage_class = {"provisioner": "example.com/slow", "volumeBindingMode": "WaitForFirstConsumer"}
    pods.apply("StorageClass", "slow", apiVersion="storage.k8s.io/v1", **storage_class)
    shared = {"storageClassName": "slow", "accessModes": ["ReadWriteOnce"]}
    pods.apply("PersistentVolumeClaim", "slow", spec=shared | {"resources": {"requests": {"storage": "1Gi"}}})
    pods.create("nominee", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "slow"}}])
    pods.kubectl.wait("jsonpath={.status.nominatedNodeName}", "pod/nominee")
    waiting = pods.kubectl.get("pod", "nominee")
    assert "nodeName" not in waiting["spec"]
    volume = {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/slow"}}
    pods.apply(
        "PersistentVolume", "slow", spec=shared | volume | {"claimRef": {"namespace": "default", "name": "slow"}}
    )
    assert pods.kubectl.wait_for_ready_pod("nominee") == waiting["status"]["nominatedNodeName"]
    assert "nominatedNodeName" not in pods.kubectl.get("pod", "nominee")["status"]


def test_a_pod_level_resize_waits_for_room(pods: Pods) -> None:
    pods.create("neighbour", nodeName="node01", resources={"requests": {"cpu": "2"}})
    pods.create("growing", nodeName="node01", resources={"requests": {"cpu": "1"}})
    pods.kubectl.wait("condition=Ready", "pod/neighbour", "pod/growing")
    patch = {"spec": {"resources": {"requests": {"cpu": "3"}}}}
    pods.kubectl("patch", "pod", "growing", "--subresource=resize", f"--patch={json.dumps(patch)}")
    pods.kubectl.wait("condition=PodResizePending", "pod/growing")
    status = pods.kubectl.get("pod", "growing")["status"]
    assert status["allocatedResources"] == status["resources"]["requests"] == {"cpu": "1"}
    pods.kubectl("delete", "pod", "neighbour")
    pods.kubectl.wait("jsonpath={.status.resources.requests.cpu}=3", "pod/growing")
    pod = pods.kubectl.get("pod", "growing")
    assert pod["status"]["allocatedResources"] == {"cpu": "3"}
    assert not condition(pod, "PodResizePending")
    pods.kubectl("delete", "pod", "growing")


def test_a_suspended_job_loses_its_start_time(pods: Pods) -> None:
    template = {"spec": {"restartPolicy": "Never", "schedulerName": "nobody", "containers": [pods.container()]}}
    pods.apply("Job", "paused", apiVersion="batch/v1", spec={"template": template})
    pods.kubectl.wait("jsonpath={.status.startTime}", "job/paused")
    pods.kubectl("patch", "job", "paused", '--patch={"spec": {"suspend": true}}')
    pods.kubectl.wait("condition=Suspended", "job/paused")
    assert "startTime" not in pods.kubectl.get("job", "paused")["status"]


def test_a_pod_runs_with_an_extended_resource_from_a_class_and_counts_once_in_a_quota(pods: Pods) -> None:
    add_class(pods, "gpu", extendedResourceName="example.com/gpu")
    add_slice(pods, "gpu", "node02", devices=[{"name": f"d{n}"} for n in range(4)])
    pods.apply("ResourceQuota", "gpus", spec={"hard": {"requests.example.com/gpu": "3"}})
    pods.kubectl.wait("jsonpath={.status.used}", "resourcequota/gpus")
    pods.create("train", pods.container(resources={"limits": {"example.com/gpu": "2"}}))
    assert pods.kubectl.wait_for_ready_pod("train") == "node02"
    add_user(pods, "third", exactly={"deviceClassName": "gpu"})
    assert pods.kubectl.get("resourcequota", "gpus")["status"]["used"] == {"requests.example.com/gpu": "3"}
    with pytest.raises(AssertionError, match="exceeded quota"):
        add_user(pods, "fourth", exactly={"deviceClassName": "gpu"})
    pods.kubectl("delete", "pod", "train")
    eventually("the quota falls", lambda: "1" in pods.kubectl.get("resourcequota", "gpus")["status"]["used"].values())


def test_the_node_with_the_preferred_subrequest_wins(pods: Pods) -> None:
    for driver, node in ("small", "node01"), ("large", "node02"):
        add_class(pods, driver)
        add_slice(pods, driver, node, devices=[{"name": "a"}, {"name": "b"}])
    for first, second, node in ("large", "small", "node02"), ("small", "large", "node01"):
        add_user(pods, first, firstAvailable=[{"name": each, "deviceClassName": each} for each in (first, second)])
        assert pods.kubectl.wait_for_ready_pod(first) == node


def test_a_pool_is_used_once_it_is_complete_and_its_counters_are_in_another_slice(pods: Pods) -> None:
    add_class(pods, "mig")
    counters = {"memory": {"value": "1Gi"}}
    devices = [{"name": name, "consumesCounters": [{"counterSet": "gpu", "counters": counters}]} for name in "ab"]
    add_slice(pods, "mig", "node01", count=2, devices=[*devices, {"name": "plain"}])
    add_user(pods, "both", exactly={"deviceClassName": "mig", "count": 2})
    pods.kubectl.wait_for_unschedulable("both")
    add_slice(pods, "mig", "node01", count=2, name="counters", sharedCounters=[{"name": "gpu", "counters": counters}])
    pods.kubectl.wait_for_ready_pod("both")
    results = pods.kubectl.get("resourceclaim", "both")["status"]["allocation"]["devices"]["results"]
    assert [each["device"] for each in results] == ["a", "plain"]


def test_devices_differ_in_a_distinct_attribute(pods: Pods) -> None:
    add_class(pods, "nic")
    devices = [{"name": f"d{n}", "attributes": {"card": {"int": n // 2}}} for n in range(4)]
    add_slice(pods, "nic", "node01", devices=devices)
    add_user(
        pods, "spread", {"distinctAttribute": "nic.example.com/card"}, exactly={"deviceClassName": "nic", "count": 2}
    )
    pods.kubectl.wait_for_ready_pod("spread")
    results = pods.kubectl.get("resourceclaim", "spread")["status"]["allocation"]["devices"]["results"]
    assert [each["device"] for each in results] == ["d0", "d2"]
    pods.create("by-class", pods.container(resources={"limits": {"deviceclass.resource.kubernetes.io/nic": "2"}}))
    assert pods.kubectl.wait_for_ready_pod("by-class") == "node01"


def test_a_device_that_never_meets_its_binding_conditions_is_given_up(pods: Pods) -> None:
    add_class(pods, "slow")
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Lost"]}
    add_slice(pods, "slow", "node01", devices=[{"name": "slow", **conditions}])
    add_user(pods, "patient", exactly={"deviceClassName": "slow"})
    pods.kubectl.wait("jsonpath={.status.allocation}", "resourceclaim/patient")
    add_slice(pods, "slow", "node02", devices=[{"name": "ready"}])
    pods.kubectl("delete", "resourceslice", "slow-node01")
    coracle(pods, "clock", "advance", "9m")
    assert pods.kubectl.get("pod", "patient")["status"]["nominatedNodeName"] == "node01"
    coracle(pods, "clock", "advance", "2m")
    assert pods.kubectl.wait_for_ready_pod("patient") == "node02"
    assert "nominatedNodeName" not in pods.kubectl.get("pod", "patient")["status"]


def test_a_failed_device_is_given_up_by_the_pods_that_share_it_and_by_an_extended_resource(pods: Pods) -> None:
    add_class(pods, "flaky", extendedResourceName="example.com/flaky")
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Lost"]}
    add_slice(pods, "flaky", "node01", devices=[{"name": name, **conditions} for name in "ab"])
    add_user(pods, "sharer", exactly={"deviceClassName": "flaky"})
    pods.create("co-sharer", resourceClaims=[{"name": "c", "resourceClaimName": "sharer"}])
    pods.create("extended", pods.container(resources={"limits": {"example.com/flaky": "1"}}))
    pods.kubectl.wait("jsonpath={.status.reservedFor[1]}", "resourceclaim/sharer")
    pods.kubectl.wait("jsonpath={.status.extendedResourceClaimStatus}", "pod/extended")
    generated = pods.kubectl.get("pod", "extended")["status"]["extendedResourceClaimStatus"]["resourceClaimName"]
    add_slice(pods, "flaky", "node02", devices=[{"name": name} for name in "ab"])
    pods.kubectl("delete", "resourceslice", "flaky-node01")
    lost = {"type": "Lost", "status": "True", "reason": "Test", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    for claim in "sharer", generated:
        [result] = pods.kubectl.get("resourceclaim", claim)["status"]["allocation"]["devices"]["results"]
        device = {key: result[key] for key in ("driver", "pool", "device")} | {"conditions": [lost]}
        patch = json.dumps({"status": {"devices": [device]}})
        pods.kubectl("patch", "resourceclaim", claim, "--subresource=status", "--type=merge", f"--patch={patch}")
    pods.kubectl.wait("condition=Ready", "pod/sharer", "pod/co-sharer", "pod/extended")
    assert generated not in pods.kubectl.names("resourceclaims")


def test_a_toleration_delays_an_eviction_only_if_it_names_the_effect(pods: Pods) -> None:
    add_class(pods, "hot")
    tolerations: dict[str, Object] = {
        "any-effect": {},
        "briefly": {"effect": "NoExecute", "tolerationSeconds": 600},
        "always": {"effect": "NoExecute"},
    }
    add_slice(pods, "hot", "node01", devices=[{"name": name} for name in tolerations])
    for name, toleration in tolerations.items():
        add_user(pods, name, exactly={"deviceClassName": "hot", "tolerations": [{"operator": "Exists", **toleration}]})
    pods.kubectl.wait("condition=Ready", *(f"pod/{name}" for name in tolerations))
    taints = [{"key": "hot", "effect": "NoExecute"}]
    add_slice(pods, "hot", "node01", devices=[{"name": name, "taints": taints} for name in tolerations])
    for advance, remaining in ("5m", {"briefly", "always"}), ("6m", {"always"}):
        coracle(pods, "clock", "advance", advance)
        assert pods.kubectl.names("pods") & tolerations.keys() == remaining


def test_a_taint_rule_evicts_a_pod_and_keeps_the_next_from_the_device(pods: Pods) -> None:
    add_class(pods, "worn")
    add_slice(pods, "worn", "node01", devices=[{"name": "d"}])
    add_user(pods, "first", exactly={"deviceClassName": "worn"})
    pods.kubectl.wait_for_ready_pod("first")
    rule = {"deviceSelector": {"driver": "worn.example.com"}, "taint": {"key": "worn", "effect": "NoExecute"}}
    pods.apply("DeviceTaintRule", "worn", apiVersion="resource.k8s.io/v1beta2", spec=rule)
    pods.kubectl.wait("delete", "pod/first")
    pods.kubectl.wait("jsonpath={.status.conditions[0].reason}=Completed", "devicetaintrule/worn")
    add_user(pods, "next", exactly={"deviceClassName": "worn"})
    pods.kubectl.wait_for_unschedulable("next")
    pods.kubectl("delete", "devicetaintrule", "worn")
    pods.kubectl.wait_for_ready_pod("next")
