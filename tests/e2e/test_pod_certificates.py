"""Nodes ask signers for the certificates of `podCertificate` projections."""

import json
import sys
from collections.abc import Iterator

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from harness import signer
from harness.cluster import Cluster
from harness.docker import Pods
from harness.kubectl import Object
from harness.programs import Processes, run, try_run
from harness.waiting import eventually

from tools.launcher import built

SHELL = "example.com/shell"
RUNS_PROGRAMS = sys.platform == "linux" and try_run("unshare", "-rm", "true").returncode == 0


@pytest.fixture(scope="module", params=["1.35", "1.36"])
def pods(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pods]:
    folder = tmp_path_factory.mktemp("certificates")
    cluster = Cluster(Processes(folder), folder)
    programs = [f"--exec={SHELL}=sh"] if RUNS_PROGRAMS else []
    cluster.up("--memory", "--nodes=1", f"--kubernetes-version={request.param}", *signer.FLAGS, *programs)
    yield Pods(cluster.kubectl, "app:1")
    cluster.processes.end()


def create(pods: Pods, name: str, *sources: Object, **container: str) -> None:
    mounted = pods.container(volumeMounts=[{"name": "tls", "mountPath": "/tls"}]) | container
    pods.create(name, mounted, volumes=[{"name": "tls", "projected": {"sources": sources}}])


def advance(pods: Pods, duration: str) -> None:
    run(built("coracle"), "clock", "advance", duration, env=pods.kubectl.env)


def wait_for_event(pods: Pods, pod: str, text: str) -> None:
    selector = f"--field-selector=involvedObject.name={pod}"
    eventually(f"an event says {text}", lambda: text in pods.kubectl("get", "events", selector))


def test_a_pod_waits_for_its_signer_and_asks_again_if_the_request_expires(pods: Pods) -> None:
    kubectl = pods.kubectl
    create(pods, "patient", signer.projection(maxExpirationSeconds=7200, userAnnotations={"a.io/b": "c"}))
    first = signer.pending_request(kubectl, "patient")
    pod = kubectl.get("pod/patient")
    assert first["metadata"]["ownerReferences"][0]["uid"] == first["spec"]["podUID"] == pod["metadata"]["uid"]
    assert first["spec"]["serviceAccountUID"] == kubectl.get("serviceaccount/default")["metadata"]["uid"]
    assert first["spec"]["nodeUID"] == kubectl.get("node/node01")["metadata"]["uid"]
    assert (first["spec"]["maxExpirationSeconds"], first["spec"]["unverifiedUserAnnotations"]) == (
        7200,
        {"a.io/b": "c"},
    )
    assert ("stubPKCS10Request" in first["spec"]) == (
        '"minor":"36"' in kubectl("get", "--raw=/version").replace(" ", "")
    )
    wait_for_event(pods, "patient", "credential bundle is not issued yet")
    assert kubectl.get("pod/patient")["status"]["phase"] == "Pending"

    advance(pods, "16m")
    second = signer.pending_request(kubectl, "patient")
    assert second["metadata"]["name"] != first["metadata"]["name"]
    signer.issue(kubectl, second)
    kubectl.wait_for_ready_pod("patient")
    advance(pods, "61m")
    assert {"CertificateOverdueForRefresh", "CertificateExpired"} <= kubectl.event_reasons("patient")


def test_a_request_that_is_denied_or_has_failed_is_final(pods: Pods) -> None:
    for name, outcome in [("denied", "Denied"), ("failed", "Failed")]:
        create(pods, name, signer.projection())
        signer.answer(pods.kubectl, signer.pending_request(pods.kubectl, name), outcome)
        wait_for_event(pods, name, f'permanently {name}: reason="Policy"')
        assert outcome in pods.kubectl.event_reasons(name)
    advance(pods, "20m")
    for name in ("denied", "failed"):
        assert not signer.requests_of(pods.kubectl, name)
        assert pods.kubectl.get("pod", name)["status"]["phase"] == "Pending"


@pytest.mark.skipif(not RUNS_PROGRAMS, reason="this host allows no user namespace")
def test_a_program_gets_each_type_of_key_and_a_new_one_on_refresh(pods: Pods) -> None:
    kubectl = pods.kubectl
    types = ["ED25519", "ECDSAP256", "ECDSAP384", "ECDSAP521"]
    sources = [signer.projection(each, credentialBundlePath=each) for each in types]
    create(pods, "program", *sources, image=SHELL)

    def issue_all() -> set[str]:
        return {signer.issue(kubectl, signer.pending_request(kubectl, "program")) for _ in types}

    def mounted_chains() -> set[str]:
        chains = set()
        for bundle in kubectl("exec", "program", "--", "sh", "-c", "for f in /tls/*; do cat $f; echo @; done").split(
            "@\n"
        )[:-1]:
            key = load_pem_private_key(bundle.encode(), None)
            assert key.public_key() == x509.load_pem_x509_certificate(bundle.encode()).public_key()
            chains.add(bundle.partition("-----END PRIVATE KEY-----\n")[2])
        return chains

    first = issue_all()
    kubectl.wait_for_ready_pod("program")
    assert mounted_chains() == first
    advance(pods, "30m")
    second = issue_all()
    eventually("the files are replaced", lambda: mounted_chains() == second)


def test_a_request_can_have_an_rsa_key(pods: Pods) -> None:
    create(pods, "rsa", signer.projection("RSA3072"))
    signer.issue(pods.kubectl, signer.pending_request(pods.kubectl, "rsa"))
    pods.kubectl.wait_for_ready_pod("rsa")


def test_a_node_asks_only_for_its_own_pods(pods: Pods) -> None:
    kubectl = pods.kubectl
    create(pods, "own", signer.projection())
    request = signer.pending_request(kubectl, "own")
    pods.create("far", nodeName="elsewhere")

    def as_node(node: str, *arguments: str, **changes: str) -> str:
        body = request | {"metadata": {"generateName": "copy-"}, "spec": request["spec"] | changes}
        identity = (f"--as=system:node:{node}", "--as-group=system:nodes")
        done = try_run(kubectl.program, *identity, *arguments, env=kubectl.env, stdin=json.dumps(body))
        return str(done.stderr) if done.returncode else "allowed"

    creating = ("create", "--dry-run=server", "--filename=-")
    assert as_node("node01", *creating) == "allowed"
    assert "spec.nodeName set to itself" in as_node("other", *creating)
    assert "own service account" in as_node("node01", *creating, serviceAccountName="other")
    assert "with the uid in the request" in as_node("node01", *creating, serviceAccountUID="other")
    if "stubPKCS10Request" in request["spec"]:
        far = kubectl.get("pod/far")["metadata"]["uid"]
        assert "one of its own pods" in as_node("node01", *creating, podName="far", podUID=far)
    for selection in (request["metadata"]["name"], "--field-selector=spec.nodeName=node01"):
        assert as_node("node01", "get", "podcertificaterequests", selection) == "allowed"
        assert "Forbidden" in as_node("other", "get", "podcertificaterequests", selection)
