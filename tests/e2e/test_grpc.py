"""The gRPC API, through grpcurl and the example clients."""

import json
import sys
from pathlib import Path

import pytest
from harness.cluster import Cluster
from harness.grpcurl import CONFIG_MAPS, grpcurl
from harness.programs import EXAMPLES, run, run_failing, try_run

from tools.launcher import ROOT, Argument, built


@pytest.fixture
def server(new_cluster: Cluster) -> Cluster:
    return new_cluster.up("--api-only")


@pytest.fixture(params=["rust", "python"])
def example(request: pytest.FixtureRequest) -> list[Argument]:
    if request.param == "rust":
        return [built("example-grpc")]
    return [sys.executable, "-u", EXAMPLES / "grpc-python/client.py"]


def test_reflection_shows_the_services_and_health_says_serving(server: Cluster) -> None:
    assert {"coracle.v1.Api", "grpc.health.v1.Health"} <= set(run(*grpcurl(server, "list")).split())
    assert "rpc Watch" in run(*grpcurl(server, "describe", "coracle.v1.Api"))
    for service in ("", "coracle.v1.Api"):
        answer = run(*grpcurl(server, "grpc.health.v1.Health/Check", request={"service": service}))
        assert json.loads(answer) == {"status": "SERVING"}


def test_what_grpc_creates_kubectl_reads(server: Cluster) -> None:
    body = json.dumps({"metadata": {"name": "shared"}, "data": {"from": "grpc"}})
    create = grpcurl(
        server, "coracle.v1.Api/Create", request={"resource": CONFIG_MAPS, "namespace": "default", "json": body}
    )
    created = json.loads(json.loads(run(*create))["object"]["json"])
    assert created == server.kubectl.get("configmap", "shared", "--show-managed-fields")

    message = run_failing(*create)
    assert "Code: AlreadyExists" in message and '"code": 409' in message


def test_constrained_impersonation_covers_only_the_verbs_and_objects_that_it_names(new_cluster: Cluster) -> None:
    kubectl = new_cluster.up("--api-only", "--memory", "--kubernetes-version=1.36").kubectl
    verbs = [f"impersonate-on:user-info:{verb}" for verb in ("get", "list", "create")]
    grants = {
        "ClusterRole": {
            "apiGroups": ["authentication.k8s.io"],
            "resources": ["users"],
            "verbs": ["impersonate:user-info"],
        },
        "Role": {"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs},
    }
    kubectl("create", "serviceaccount", "proxy")
    for kind, rule in grants.items():
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "proxy"}}
        kubectl("create", "--filename=-", stdin=json.dumps(role | {"rules": [rule]}))
        kubectl(
            "create", f"{kind.lower()}binding", "proxy", f"--{kind.lower()}=proxy", "--serviceaccount=default:proxy"
        )
    kubectl("create", "clusterrolebinding", "ada", "--clusterrole=cluster-admin", "--user=ada")
    headers = (
        "-H",
        f"authorization: Bearer {kubectl('create', 'token', 'proxy').strip()}",
        "-H",
        "impersonate-user: ada",
    )
    definitions = (f"-import-path={ROOT / 'proto'}", "-proto=coracle/v1/api.proto")

    def is_allowed(method: str, **request: object) -> bool:
        body = {"resource": CONFIG_MAPS} | request
        program, *rest = grpcurl(new_cluster, f"coracle.v1.Api/{method}", request=body, anonymous=True)
        done = try_run(program, *definitions, *headers, *rest)
        assert done.returncode == 0 or "cannot impersonate-on:user-info:" in done.stderr, done.stderr
        return bool(done.returncode == 0)

    for namespace in ("default", "kube-system"):
        answers = {
            is_allowed("Create", json=json.dumps({"metadata": {"name": "a", "namespace": namespace}})),
            is_allowed("Get", namespace=namespace, name="a"),
            is_allowed("List", selection={"namespace": namespace}),
        }
        assert answers == {namespace == "default"}
    assert not is_allowed("Delete", namespace="default", name="a")
    assert not is_allowed("Watch", selection={"namespace": "default"})
    assert not is_allowed("Get", resource={"version": "v1", "plural": "secrets"}, namespace="default", name="a")


def test_a_call_without_a_token_is_refused(server: Cluster) -> None:
    program, *rest = grpcurl(server, "coracle.v1.Api/Discover", anonymous=True)
    definitions = (f"-import-path={ROOT / 'proto'}", "-proto=coracle/v1/api.proto")
    assert "Code: Unauthenticated" in run_failing(program, *definitions, *rest)


def test_an_example_creates_lists_watches_resumes_and_lists_again(server: Cluster, example: list[Argument]) -> None:
    kubectl = server.kubectl
    client = server.processes.start("client", *example, env=server.connection())
    greeting = client.wait_for_output(r"^created (greeting-\w+) at revision \d+$")[1]
    client.wait_for_output(
        rf"^refused with 422 Invalid\n  FieldValueInvalid metadata.name: (?s:.*)^listed {greeting}\n"
    )
    client.wait_for_output("^watching")
    kubectl("label", "configmap", greeting, "seen=yes")
    kubectl("delete", "configmap", greeting)
    client.wait_for_output(f"^modified {greeting}\ndeleted {greeting}$")

    server.server.kill()
    server.start_server()
    kubectl("create", "configmap", "after-a-crash")
    client.wait_for_output("^added after-a-crash$")
    assert "listing again" not in client.output()

    # A change that the client misses, and whose history a restart then drops.
    client.pause()
    server.server.kill()
    server.start_server()
    kubectl("create", "configmap", "missed")
    server.server.kill()
    server.start_server()
    client.resume()
    client.wait_for_output("listing again\nlisted after-a-crash\nlisted missed$")


def test_the_python_kit_does_not_hide_generated_stubs(tmp_path: Path) -> None:
    protoc = (sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={ROOT / 'proto'}", f"--python_out={tmp_path}")
    run(*protoc, "coracle/v1/api.proto")
    kit = {"PYTHONPATH": str(ROOT / "python")}
    # pytest imports the kit first, and a project's settings add to the module path later.
    generated = "import coracle, sys; sys.path.append(sys.argv[1]); from coracle.v1 import api_pb2; coracle.Cluster"
    assert run(sys.executable, "-c", f"{generated}; print(api_pb2.__file__)", tmp_path, env=kit).startswith(
        str(tmp_path)
    )
    no_address = {**kit, "CORACLE_CA": ""}
    assert "CORACLE_CA is not set" in run_failing(sys.executable, EXAMPLES / "grpc-python/client.py", env=no_address)


def test_every_definition_is_in_the_one_go_package() -> None:
    option = 'option go_package = "coracle/v1;coraclev1";'
    has_option = {file.name: option in file.read_text() for file in (ROOT / "proto/coracle/v1").iterdir()}
    assert all(has_option.values()), has_option


def test_an_example_reports_a_wrong_token(server: Cluster, example: list[Argument]) -> None:
    assert "Unauthorized" in run_failing(*example, env={**server.connection(), "CORACLE_TOKEN": "wrong"})
