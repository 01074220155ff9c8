"""`--kubernetes-version`, `--feature-gates` and `--runtime-config`, and the version that stored data remembers."""

import json
from pathlib import Path
from typing import Any

import pytest
from harness.cluster import Cluster
from harness.kubectl import Kubectl
from harness.programs import run, run_failing

from tools.launcher import built

CONTAINERS = [{"name": "web", "image": "nginx"}]
# The type of `schedulingGroup` is in 1.36 alone, and its gate is off. The gate of `hostnameOverride` is on from 1.35.
NEWER_FIELDS = {"hostnameOverride": "other", "schedulingGroup": {"podGroupName": "group"}}


def pod(name: str, **spec: object) -> str:
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}
    return json.dumps({**manifest, "spec": {"containers": CONTAINERS, **spec}})


def raw(kubectl: Kubectl, path: str) -> Any:
    return json.loads(kubectl("get", "--raw", path))


def restart(cluster: Cluster, *flags: str) -> None:
    assert cluster.server.stop() == 0
    cluster.up("--api-only", *flags)


def refusal(cluster: Cluster, *flags: str) -> str:
    return run_failing(built("coracle"), "up", f"--dir={cluster.dir}", "--port=0", *flags)


@pytest.mark.parametrize(("version", "kept"), [("1.34", []), ("1.35", ["hostnameOverride"])])
def test_a_field_is_unknown_before_its_version_and_dropped_while_its_gate_is_off(
    new_cluster: Cluster, tmp_path: Path, version: str, kept: list[str]
) -> None:
    kubectl = new_cluster.up("--api-only", f"--kubernetes-version={version}").kubectl
    (manifest := tmp_path / "pod.json").write_text(pod("web", **NEWER_FIELDS))
    assert 'unknown field "spec.schedulingGroup"' in kubectl.run_failing("create", "-f", manifest)
    assert "schedulingGroup: field not declared" in kubectl.run_failing("apply", "--server-side", "-f", manifest)
    kubectl("create", "--validate=false", "-f", manifest)
    assert [name for name in NEWER_FIELDS if name in kubectl.get("pod/web")["spec"]] == kept
    assert "does not exist" in kubectl.run_failing("explain", "pod.spec.schedulingGroup")


def test_every_program_follows_the_servers_version(new_cluster: Cluster) -> None:
    kubectl = new_cluster.start_separately({"apiserver": ["--kubernetes-version=v1.36"]}).kubectl
    version = raw(kubectl, "/version")
    assert (version["minor"], version["emulationMinor"], version["minCompatibilityMinor"]) == ("36", "36", "35")
    kubelets = {node["status"]["nodeInfo"]["kubeletVersion"] for node in kubectl.items("nodes")}
    assert kubelets == {version["gitVersion"].partition("+")[0]}
    assert "PodGroup" in kubectl("explain", "pod.spec.schedulingGroup.podGroupName").partition("DESCRIPTION")[2]
    spec = json.loads(kubectl("create", "-f-", "-ojson", stdin=pod("web", **NEWER_FIELDS)))["spec"]
    assert [name for name in NEWER_FIELDS if name in spec] == ["hostnameOverride"]


def test_the_runtime_config_decides_discovery_openapi_and_api_services(new_cluster: Cluster) -> None:
    switches = "api/beta=true,resource.k8s.io/v1beta1=false,batch/v1/cronjobs=false,autoscaling/v1=false"
    kubectl = new_cluster.up("--api-only", f"--runtime-config={switches}").kubectl
    served = set(kubectl("api-versions").split())
    assert "resource.k8s.io/v1beta2" in served
    # LeaseCandidate, the one beta kind of its group, needs a gate too.
    assert not served & {"resource.k8s.io/v1beta1", "autoscaling/v1", "coordination.k8s.io/v1beta1"}
    assert [each["name"] for each in raw(kubectl, "/apis/batch/v1")["resources"]] == ["jobs", "jobs/status"]
    schemas = raw(kubectl, "/openapi/v3/apis/resource.k8s.io/v1beta2")["components"]["schemas"]
    assert "io.k8s.api.resource.v1beta2.DeviceSelector" in schemas
    assert not [name for name in schemas if name.startswith("io.k8s.api.resource.v1.")]
    switched = {"v1beta2.resource.k8s.io", "v1.autoscaling"}
    assert kubectl.names("apiservices") & switched == {"v1beta2.resource.k8s.io"}
    restart(new_cluster)
    assert kubectl.names("apiservices") & switched == {"v1.autoscaling"}


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--kubernetes-version=1.33", "the versions are 1.34, 1.35, 1.36"),
        ("--feature-gates=NodeDeclaredFeatures=true", "unrecognized feature gate: NodeDeclaredFeatures"),
        ("--feature-gates=ImageVolume", "missing bool value for ImageVolume"),
        ("--feature-gates=ImageVolume=false --kubernetes-version=1.36", "feature is locked to true"),
        ("--feature-gates=NodeDeclaredFeatures=false --kubernetes-version=1.36", "disabled: [NodeDeclaredFeatures]"),
        ("--feature-gates=AllAlpha=true", "CBORServingAndStorage=true"),
        ("--feature-gates=PodDeletionCost=false", "PodDeletionCost=false, so that needs --api-only"),
        ("--runtime-config=resource.k8s.io/v1alpha3", "no alpha API, such as resource.k8s.io/v1alpha3"),
        ("--runtime-config=example.com/v1", "no group version example.com/v1"),
        ("--runtime-config=api/all=false", "cannot run without"),
        ("--runtime-config=batch/v1=false", "batch/v1 needs --api-only"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(new_cluster: Cluster, flags: str, named: str) -> None:
    assert named in refusal(new_cluster, "--memory", *flags.split())


def test_a_folder_remembers_its_version_and_loses_no_field(new_cluster: Cluster, tmp_path: Path) -> None:
    kubectl = new_cluster.up("--api-only").kubectl
    template = {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": CONTAINERS}}
    spec = {"selector": {"matchLabels": {"app": "db"}}, "template": template}
    manifest = {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}
    kubectl("create", "-f-", stdin=json.dumps(manifest))
    assert kubectl.get("statefulset/db")["spec"]["updateStrategy"]["rollingUpdate"] == {"partition": 0}

    restart(new_cluster, "--kubernetes-version=1.35", "--feature-gates=MaxUnavailableStatefulSet=true")
    upgraded = kubectl.get("statefulset/db")
    assert upgraded["spec"]["updateStrategy"]["rollingUpdate"] == {"partition": 0, "maxUnavailable": 1}
    assert upgraded["metadata"]["generation"] == 1
    kubectl("create", "-f-", stdin=pod("old", hostnameOverride="other"))

    restart(new_cluster, "--feature-gates=HostnameOverride=false")
    assert raw(kubectl, "/version")["minor"] == "35"
    kubectl("set", "image", "pod/old", "web=nginx:2")
    kubectl("create", "-f-", stdin=pod("new", hostnameOverride="other"))
    assert [kubectl.get(name)["spec"].get("hostnameOverride") for name in ("pod/old", "pod/new")] == ["other", None]

    for command in ("backup", "snapshot"):
        run(built("coracle"), command, tmp_path / command, env=kubectl.env)
    assert new_cluster.server.stop() == 0
    assert "use --kubernetes-version 1.35 or later" in refusal(new_cluster, "--kubernetes-version=1.34")
    new_cluster.dir.rename(tmp_path / "before")
    run(built("coracle"), "restore", tmp_path / "backup", f"--dir={new_cluster.dir}")
    assert "use --kubernetes-version 1.35 or later" in refusal(new_cluster, "--kubernetes-version=1.34")

    new_cluster.dir.rename(tmp_path / "restored")
    new_cluster.up("--api-only")
    restore = (built("coracle"), "restore", tmp_path / "snapshot")
    assert "use --kubernetes-version 1.35 or later" in run_failing(*restore, env=kubectl.env)
    restart(new_cluster, "--kubernetes-version=1.36", "--feature-gates=HostnameOverride=false")
    run(*restore, env=kubectl.env)
    assert kubectl.get("pod/old")["spec"]["hostnameOverride"] == "other"
