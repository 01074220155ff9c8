"""The beta APIs and the device rules of the versions after 1.34, and the controllers that come with those APIs."""

import base64
import json
from collections.abc import Iterator
from typing import Any

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from harness.cluster import Cluster
from harness.kubectl import Kubectl, Object, condition
from harness.programs import Processes, run, try_run
from harness.waiting import eventually

from tools.launcher import built

GATES = """ClusterTrustBundle ClusterTrustBundleProjection CoordinatedLeaderElection DRADeviceTaintRules
    PodCertificateRequest StorageVersionMigrator"""
ONE = {"memory": {"value": "1"}}
TAINT = {"key": "broken", "effect": "NoSchedule"}


@pytest.fixture(scope="module")
def latest(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kubectl]:
    """A cluster of 1.36 with every beta API."""
    folder = tmp_path_factory.mktemp("betas")
    processes = Processes(folder)
    gates = ",".join(f"{gate}=true" for gate in GATES.split())
    flags = ("--nodes=1", "--kubernetes-version=1.36", "--runtime-config=api/beta=true", f"--feature-gates={gates}")
    yield Cluster(processes, folder).up(*flags).kubectl
    processes.end()


def manifest(api_version: str, kind: str, name: str, **spec: Any) -> str:
    return json.dumps({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})


def create(kubectl: Kubectl, text: str, *flags: str) -> Object:
    created: Object = json.loads(kubectl("create", "--filename=-", "--output=json", *flags, stdin=text))
    return created


def complaints(kubectl: Kubectl, text: str) -> str:
    """Returns the errors and warnings of a trial create."""
    return str(try_run(kubectl.program, "create", "-f-", "--dry-run=server", env=kubectl.env, stdin=text).stderr)


def device_slice(version: str = "v1", **spec: Any) -> str:
    common = {"driver": "a.io", "nodeName": "n", "pool": {"name": "p", "resourceSliceCount": 1}}
    return manifest(f"resource.k8s.io/{version}", "ResourceSlice", "s", **common | spec)


def test_counters_and_devices_are_in_separate_slices(latest: Kubectl) -> None:
    sets = [{"name": "chip", "counters": ONE}]
    devices = [{"name": "gpu", "consumesCounters": [{"counterSet": "chip", "counters": ONE}]}]
    assert complaints(latest, device_slice(sharedCounters=sets)) == ""
    assert complaints(latest, device_slice(devices=devices)) == ""
    assert "only one of `sharedCounters` or" in complaints(latest, device_slice(sharedCounters=sets, devices=devices))
    assert "spec.sharedCounters[1]: Duplicate" in complaints(latest, device_slice(sharedCounters=sets * 2))
    assert "spec.sharedCounters: Too many" in complaints(latest, device_slice(sharedCounters=sets * 9))


def test_a_slice_with_taints_has_fewer_devices(latest: Kubectl) -> None:
    plain = [{"name": f"gpu{index}"} for index in range(64)]
    tainted = {"name": "bad", "taints": [TAINT | {"effect": "None"}] * 16}
    assert complaints(latest, device_slice(devices=[*plain, {"name": "good"}])) == ""
    assert complaints(latest, device_slice(devices=[*plain[1:], tainted])) == ""
    assert "at most 64" in complaints(latest, device_slice(devices=[*plain, tainted]))
    assert "driver names should be lowercase" in complaints(latest, device_slice(driver="A.io"))


@pytest.mark.parametrize(("version", "keeps", "warns"), [("1.34", True, False), ("1.35", False, True)])
def test_a_version_decides_what_is_dropped_and_deprecated(
    new_cluster: Cluster, version: str, keeps: bool, warns: bool
) -> None:
    flags = ("--api-only", f"--kubernetes-version={version}", "--runtime-config=resource.k8s.io/v1beta1=true")
    kubectl = new_cluster.up(*flags).kubectl
    request = {"name": "gpu", "deviceClassName": "gpus", "tolerations": [{"key": "a"}], "capacity": {}}
    constraint = {"matchAttribute": "a.io/b", "distinctAttribute": "a.io/c"}
    devices = {"requests": [request], "constraints": [constraint]}
    claim = manifest("resource.k8s.io/v1beta1", "ResourceClaim", "c", devices=devices)
    warning = "resource.k8s.io/v1beta1 ResourceClaim is deprecated in v1.35+, unavailable in v1.38+"
    assert (warning in complaints(kubectl, claim)) == warns
    stored = create(kubectl, claim)["spec"]["devices"]
    assert ("tolerations" in stored["requests"][0]) == keeps
    assert ("distinctAttribute" in stored["constraints"][0]) == keeps
    assert "capacity" not in stored["requests"][0]
    assert "v1beta2" not in kubectl("api-versions")


def test_a_new_effect_resets_the_time_of_a_taint_rule(latest: Kubectl) -> None:
    long_ago = "2020-01-01T00:00:00Z"
    create(latest, manifest("resource.k8s.io/v1beta2", "DeviceTaintRule", "r", taint=TAINT | {"timeAdded": long_ago}))
    for change, is_reset in [({"value": "very"}, False), ({"effect": "NoExecute"}, True)]:
        latest("patch", "devicetaintrule/r", "--type=merge", "--patch", json.dumps({"spec": {"taint": change}}))
        assert (latest.get("devicetaintrule/r")["spec"]["taint"]["timeAdded"] != long_ago) == is_reset


def test_the_clusters_authority_is_published_as_a_trust_bundle(latest: Kubectl) -> None:
    def bundles() -> list[Object]:
        return latest.items(
            "clustertrustbundles", "--field-selector=spec.signerName=kubernetes.io/kube-apiserver-serving"
        )

    [bundle] = eventually("the bundle is published", bundles)
    latest.wait("create", "configmap/kube-root-ca.crt")
    assert bundle["spec"]["trustBundle"] == latest.get("configmap/kube-root-ca.crt")["data"]["ca.crt"]
    latest("delete", "clustertrustbundles", "--all", "--wait=false")
    [again] = eventually("the bundle is published again", bundles)
    assert again["metadata"]["uid"] != bundle["metadata"]["uid"]


def test_a_pod_waits_for_the_trust_bundle_that_it_mounts(latest: Kubectl) -> None:
    latest.wait_for_nodes(1)
    sources = {
        "named": {"clusterTrustBundle": {"name": "mine", "path": "ca"}},
        "optional": {"clusterTrustBundle": {"name": "absent", "optional": True, "path": "ca"}},
    }
    for name, source in sources.items():
        volumes = [{"name": "v", "projected": {"sources": [source]}}]
        create(latest, manifest("v1", "Pod", name, containers=[{"name": "a", "image": "a"}], volumes=volumes))
    latest.wait_for_ready_pod("optional")
    eventually("the mount fails", lambda: "FailedMount" in latest.event_reasons("named"))
    assert latest.get("pod/named")["status"]["phase"] == "Pending"
    authority = latest.get("configmap/kube-root-ca.crt")["data"]["ca.crt"]
    create(latest, manifest("certificates.k8s.io/v1beta1", "ClusterTrustBundle", "mine", trustBundle=authority))
    latest.wait_for_ready_pod("named")


def test_a_pod_certificate_request_takes_a_stub_and_expires(latest: Kubectl) -> None:
    stub = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(Ed25519PrivateKey.generate(), None)
    der = stub.public_bytes(Encoding.DER)
    names = {f"{part}{suffix}": "a" for part in ("pod", "serviceAccount", "node") for suffix in ("Name", "UID")}

    def request(**keys: bytes) -> str:
        encoded = {field: base64.b64encode(value).decode() for field, value in keys.items()}
        spec = {"signerName": "example.com/pods", **names, **encoded}
        return manifest("certificates.k8s.io/v1beta1", "PodCertificateRequest", "r", **spec)

    assert "invalid signature" in complaints(latest, request(stubPKCS10Request=der[:-64] + bytes(64)))
    assert "must have either" in complaints(latest, request(stubPKCS10Request=der, pkixPublicKey=b"a"))
    create(latest, request(stubPKCS10Request=der))
    run(built("coracle"), "clock", "advance", "14m", env=latest.env)
    assert latest.names("podcertificaterequests") == {"r"}
    run(built("coracle"), "clock", "advance", "2m", env=latest.env)
    eventually("the request is deleted", lambda: not latest.names("podcertificaterequests"))


def test_a_namespace_takes_its_beta_objects_with_it(latest: Kubectl) -> None:
    spec = {"leaseName": "l", "binaryVersion": "1.0.0", "strategy": "a.io/b"}
    latest("create", "namespace", "doomed")
    create(latest, manifest("coordination.k8s.io/v1beta1", "LeaseCandidate", "c", **spec), "--namespace=doomed")
    latest("delete", "namespace", "doomed", "--wait=false")
    run(built("coracle"), "clock", "advance", "10s", env=latest.env)
    latest.wait("delete", "namespace/doomed")
    assert not latest.items("leasecandidates", "--all-namespaces")


def test_a_migration_stores_objects_in_the_new_version(latest: Kubectl) -> None:
    def define(storage: str) -> None:
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        versions = [
            {"name": each, "served": True, "storage": each == storage, "schema": schema} for each in ("v1", "v2")
        ]
        spec = {"group": "a.io", "scope": "Cluster", "names": {"plural": "toys", "kind": "Toy"}, "versions": versions}
        latest(
            "apply", "-f-", stdin=manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "toys.a.io", **spec)
        )
        latest.wait("condition=Established", "crd/toys.a.io")

    def migrate(plural: str) -> None:
        resource = {"group": "a.io", "resource": plural}
        create(
            latest, manifest("storagemigration.k8s.io/v1beta1", "StorageVersionMigration", plural, resource=resource)
        )

    define("v1")
    before = create(latest, manifest("a.io/v1", "Toy", "old", size=1))["metadata"]["resourceVersion"]
    define("v2")
    current = create(latest, manifest("a.io/v1", "Toy", "new", size=1))["metadata"]["resourceVersion"]
    assert latest.get("crd/toys.a.io")["status"]["storedVersions"] == ["v1", "v2"]
    migrate("toys")
    latest.wait("condition=Succeeded", "storageversionmigration/toys")
    assert latest.get("toy/old")["metadata"]["resourceVersion"] != before
    assert latest.get("toy/new")["metadata"]["resourceVersion"] == current
    assert latest.get("crd/toys.a.io")["status"]["storedVersions"] == ["v2"]
    assert condition(latest.get("storageversionmigration/toys"), "Running")["status"] == "False"
    migrate("absent")
    run(built("coracle"), "clock", "advance", "61s", env=latest.env)
    latest.wait("condition=Failed", "storageversionmigration/absent")
