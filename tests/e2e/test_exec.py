"""`--exec`: programs of the host as containers."""

import json
import shlex
import signal
import socket
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import served
from harness.cluster import Cluster
from harness.docker import IDLE, Pods
from harness.kubectl import Object
from harness.programs import EXAMPLES, Processes, installed, run, run_failing, try_run
from harness.terminal import on_terminal
from harness.waiting import eventually

from tools.launcher import built

SHELL = "example.com/shell"
SERVER = "example.com/server"
OPERATOR = EXAMPLES / "operator-webhook"
MAPPINGS = (
    f"--exec={SHELL}=sh",
    f"--exec={SERVER}={shlex.join([sys.executable, str(Path(__file__).parent / 'samples/pod_server.py')])}",
)
OPERATOR_MAPPING = f"--exec=example.com/banners={shlex.join([sys.executable, str(OPERATOR / 'manager.py')])}"
# Runs its arguments where no further user namespace can be made.
NO_NAMESPACES = ("unshare", "-r", "sh", "-c", 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"', "-")

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or try_run("unshare", "-rm", "true").returncode != 0,
    reason="this host allows no user namespace",
)


def start(cluster: Cluster, *flags: str, wrapper: tuple[str, ...] = ()) -> Pods:
    cluster.server_command = (*wrapper, built("coracle"), "up", "--memory", "--nodes=1", *MAPPINGS, *flags)
    cluster.start_server()
    return Pods(cluster.kubectl, f"{SHELL}:v1")


@pytest.fixture(scope="module")
def pods(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pods]:
    folder = tmp_path_factory.mktemp("exec")
    cluster = Cluster(Processes(folder), folder)
    yield start(cluster)
    cluster.processes.end()


def wait_for_log(pods: Pods, pod: str, text: str, *flags: str) -> str:
    def probe() -> str | None:
        log = try_run(pods.kubectl.program, "logs", pod, *flags, env=pods.kubectl.env).stdout
        return log if text in log else None

    return eventually(f"{pod} logs {text!r}", probe)


def processes_with(word: str) -> list[Path]:
    def has_word(process: Path) -> bool:
        try:
            return word.encode() in (process / "cmdline").read_bytes()
        except OSError:
            return False

    return [process for process in Path("/proc").glob("[0-9]*") if has_word(process)]


def mounts(**paths: object) -> list[Object]:
    return [{"name": name, "mountPath": str(path)} for name, path in paths.items()]


def test_an_operator_passes_its_test_through_its_own_chart(tmp_path: Path) -> None:
    test = f"{installed('helm')} install banners {OPERATOR}/chart --wait --timeout=90s && {OPERATOR}/e2e.sh"
    env = {"KUBECACHEDIR": str(tmp_path), "HELM_CACHE_HOME": str(tmp_path)}
    assert run(built("coracle"), "run", OPERATOR_MAPPING, "--", "sh", "-c", test, env=env).endswith("passed\n")


def test_a_program_gets_its_arguments_variables_and_volumes_and_the_host_does_not(pods: Pods, tmp_path: Path) -> None:
    (tmp_path / "covered").mkdir()
    (tmp_path / "covered/of-the-host").touch()
    pods.apply("ConfigMap", "files", data={"colour": "red"})
    pods.apply("Secret", "files", stringData={"key": "hidden"})
    name = {"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}
    volumes = [
        {"name": "settings", "configMap": {"name": "files"}},
        {"name": "secret", "secret": {"secretName": "files"}},
        {"name": "facts", "projected": {"sources": [{"downwardAPI": {"items": [name]}}]}},
        {"name": "scratch", "emptyDir": {}},
    ]
    script = f"""
        echo "$0 $1 ${{KUBECONFIG-unset}} `id -u`"
        cat /coracle-test/settings/colour /coracle-test/settings/inner/name {tmp_path}/new/key /etc/coracle-key; echo
        touch /coracle-test/settings/new 2>/dev/null || echo read-only
        echo written >{tmp_path}/covered/own; ls {tmp_path}/covered
        until grep -q blue /coracle-test/settings/colour; do sleep 0.1; done; echo updated"""
    paths = {"settings": "/coracle-test/settings", "facts": "/coracle-test/settings/inner"}
    main = pods.container(
        script,
        args=["$(COLOUR)", "two words"],
        env=[{"name": "COLOUR", "valueFrom": {"configMapKeyRef": {"name": "files", "key": "colour"}}}],
        securityContext={"runAsUser": 1234},
        volumeMounts=[
            *mounts(**paths, secret=tmp_path / "new", scratch=tmp_path / "covered"),
            {"name": "secret", "mountPath": "/etc/coracle-key", "subPath": "key"},
        ],
    )
    first = pods.container("touch /scratch/from-init", "init", volumeMounts=mounts(scratch="/scratch"))
    simulated = {"name": "simulated", "image": "nginx"}
    pods.create("files", main, simulated, initContainers=[first], volumes=volumes, restartPolicy="Never")
    log = wait_for_log(pods, "files", "own\n", "--container=main")
    assert log == "red two words unset 1234\nredfileshiddenhidden\nread-only\nfrom-init\nown\n"
    assert [path.name for path in tmp_path.rglob("*")] == ["covered", "of-the-host"]
    assert not Path("/coracle-test").exists() and not Path("/etc/coracle-key").exists()
    assert pods.status("files", 1)["containerID"].startswith("simulated://")
    pods.apply("ConfigMap", "files", data={"colour": "blue"})
    wait_for_log(pods, "files", "updated", "--container=main")


def test_a_program_is_held_to_its_role(pods: Pods) -> None:
    pods.kubectl("create", "serviceaccount", "reader")
    pods.kubectl("create", "rolebinding", "reader", "--clusterrole=view", "--serviceaccount=default:reader")
    script = "kubectl get service kubernetes -o name; kubectl get secrets"
    pods.create("role", pods.container(script), serviceAccountName="reader", restartPolicy="Never")
    assert pods.wait_for_state("role", "terminated")["exitCode"] == 1
    log = pods.kubectl("logs", "role")
    assert "service/kubernetes\n" in log
    assert 'User "system:serviceaccount:default:reader" cannot list resource "secrets"' in log


def test_exits_probes_restarts_and_graceful_stops(pods: Pods, tmp_path: Path) -> None:
    pods.create("exit", pods.container("echo first; printf why >/dev/termination-log; exit 3"))
    failing = {"exec": {"command": ["false"]}, "failureThreshold": 1, "initialDelaySeconds": 1}
    pods.create("unhealthy", pods.container(livenessProbe=failing))
    script = f"trap 'echo term >>{tmp_path}/order; exit' TERM; echo up; sleep 3600 & wait"
    hook = {"preStop": {"exec": {"command": ["sh", "-c", f"echo hook >>{tmp_path}/order"]}}}
    pods.create("graceful", pods.container(script, lifecycle=hook), terminationGracePeriodSeconds=3600)
    stubborn = pods.container(f"trap '' TERM; echo up; sleep 3600 # {tmp_path}/stubborn")
    pods.create("stubborn", stubborn, terminationGracePeriodSeconds=1)

    ended = pods.wait_for_state("exit", "terminated", field="lastState")
    assert (ended["exitCode"], ended["reason"], ended["message"]) == (3, "Error", "why")
    assert pods.kubectl("logs", "exit", "--previous") == "first\n"
    eventually("it is restarted", lambda: pods.status("unhealthy")["restartCount"] > 0)
    wait_for_log(pods, "graceful", "up")
    wait_for_log(pods, "stubborn", "up")
    assert processes_with(f"{tmp_path}/stubborn")
    pods.kubectl("delete", "pod", "exit", "unhealthy", "graceful", "stubborn")
    assert (tmp_path / "order").read_text() == "hook\nterm\n"
    assert not processes_with(f"{tmp_path}/stubborn")


def test_exec_attach_debug_and_usage(pods: Pods) -> None:
    kubectl = pods.kubectl
    busy = pods.container("trap 'exit 7' TERM; echo up; while :; do sleep 0.01; done")
    pods.create("busy", busy, restartPolicy="Never")
    reader = pods.container("cat; echo done >&2", stdin=True, stdinOnce=True)
    pods.create("reader", reader, restartPolicy="Never")

    kubectl.wait_for_ready_pod("reader")
    done = try_run(kubectl.program, "attach", "-iq", "reader", env=kubectl.env, stdin="typed\n")
    assert (done.stdout, done.stderr) == ("typed\n", "done\n")

    wait_for_log(pods, "busy", "up")
    done = try_run(kubectl.program, "exec", "-i", "busy", "--", "sh", "-c", "cat; exit 4", env=kubectl.env, stdin="in")
    assert (done.returncode, done.stdout) == (4, "in")

    def usage() -> Object | None:
        found = json.loads(kubectl("get", "--raw=/apis/metrics.k8s.io/v1beta1/namespaces/default/pods"))["items"]
        used = [each["containers"][0]["usage"] for each in found if each["metadata"]["name"] == "busy"]
        return next((each for each in used if each["cpu"] != "0"), None)

    assert eventually("the pod uses the CPU", usage)["memory"] != "0"

    debug = ("debug", "-it", "busy", f"--image={SHELL}", "--profile=general")
    with on_terminal(kubectl.program, *debug, env=kubectl.env) as terminal:
        terminal.wait_for(b"command prompt")
        terminal.type(b"echo on-`hostname`; exit\n")
        terminal.wait_for(b"on-busy")
        assert terminal.wait() == 0

    kubectl.succeeds("exec", "busy", "--", "sh", "-c", "kill 1")
    assert pods.wait_for_state("busy", "terminated")["exitCode"] == 7


def test_the_api_server_and_other_pods_reach_a_program(pods: Pods, processes: Processes, tmp_path: Path) -> None:
    kubectl = pods.kubectl

    def serve(name: str, address: str) -> None:
        probe = {"httpGet": {"scheme": "HTTPS", "port": "tls"}, "timeoutSeconds": 30}
        container = {"name": "main", "image": SERVER, "args": [address], "readinessProbe": probe, **served.CONTAINER}
        pods.create(name, container, volumes=served.VOLUMES)
        kubectl.wait_for_ready_pod(name)

    client_config = served.create_service(pods, tmp_path)
    served.create_webhook(pods, client_config)
    assert "no endpoints available" in served.webhook_error(pods)
    serve("served-1", "127.0.0.1")
    assert "refused by served-1" in served.webhook_error(pods)

    forward = processes.start("forward", kubectl.program, "port-forward", "service/served", ":443", env=kubectl.env)
    port = int(forward.wait_for_output(r"127\.0\.0\.1:(\d+)")[1])
    tls = ssl.create_default_context(cafile=tmp_path / "tls.crt")
    with tls.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname="served.default.svc") as stream:
        stream.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert b'"pod": "served-1"' in stream.makefile("rb").read()

    # The second pod has the same port while the first still runs.
    serve("served-2", "0.0.0.0")
    kubectl("delete", "pod", "served-1")
    eventually("the new pod is called", lambda: "refused by served-2" in served.webhook_error(pods))

    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": name, "served": True, "storage": name == "v1", "schema": schema} for name in ("v1", "v2")]
    conversion = {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client_config}}
    names = {"kind": "Shape", "plural": "shapes"}
    spec = {"group": "example.com", "scope": "Cluster", "names": names, "versions": versions, "conversion": conversion}
    served.create(pods, "apiextensions.k8s.io/v1", "CustomResourceDefinition", "shapes.example.com", spec=spec)
    kubectl.wait("condition=Established", "crd/shapes.example.com")
    served.create(pods, "example.com/v1", "Shape", "round")
    assert json.loads(kubectl("get", "--raw=/apis/example.com/v2/shapes/round"))["convertedBy"] == "served-2"

    spec = {"group": "served.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    served.create(pods, "apiregistration.k8s.io/v1", "APIService", "v1.served.example.com", spec=spec | client_config)
    kubectl.wait("condition=Available", "apiservice/v1.served.example.com")
    assert json.loads(kubectl("get", "--raw=/apis/served.example.com/v1"))["pod"] == "served-2"
    kubectl("delete", "apiservice/v1.served.example.com")

    client = pods.container("curl -sSk https://served.default.svc")
    pods.create("client", client, restartPolicy="Never")
    wait_for_log(pods, "client", '"pod": "served-2"')


def test_a_read_only_program_runs_from_a_folder_that_its_volume_covers(new_cluster: Cluster, tmp_path: Path) -> None:
    (tmp_path / "home/.kube").mkdir(parents=True)
    (tmp_path / "home/.kube/config").touch()
    (tmp_path / "work/bin").mkdir(parents=True)
    script = tmp_path / "work/bin/main.sh"
    script.write_text(f"ls ~/.kube; touch {tmp_path}/new 2>/dev/null || echo read-only; touch new && pwd")
    pods = start(new_cluster, f"--exec=script=sh {script}", wrapper=("env", f"HOME={tmp_path}/home"))
    container = {"name": "main", "image": "script", "volumeMounts": mounts(scratch=tmp_path / "work")}
    container |= {"workingDir": f"{tmp_path}/work", "securityContext": {"readOnlyRootFilesystem": True}}
    pods.create("script", container, volumes=[{"name": "scratch", "emptyDir": {}}], restartPolicy="Never")
    pods.wait_for_state("script", "terminated")
    assert pods.kubectl("logs", "script") == f"read-only\n{tmp_path}/work\n"
    assert not list(tmp_path.rglob("new"))


def test_only_the_hosts_network_leads_to_the_hosts_ports(pods: Pods, new_cluster: Cluster) -> None:
    on_host = start(new_cluster, "--exec-host-network")
    script = f"curl -sk https://127.0.0.1:{new_cluster.port}/livez; echo curl=$?; kubectl auth whoami; {IDLE}"
    for each, status in ((pods, "curl=7"), (on_host, "curl=0")):
        each.create("network", each.container(script))
        assert status in wait_for_log(each, "network", "system:serviceaccount:default:default")


def test_an_image_that_no_container_had_is_named_at_the_end() -> None:
    assert "no container had the image typo" in try_run(built("coracle"), "run", "--exec=typo=sh", "--", "true").stderr


def test_a_volume_of_the_host_is_refused(pods: Pods, tmp_path: Path) -> None:
    volumes = [{"name": "host", "hostPath": {"path": str(tmp_path)}}]
    pods.create("host", pods.container(volumeMounts=mounts(host="/host")), volumes=volumes)
    waiting = pods.wait_for_state("host", "waiting", "CreateContainerConfigError")
    assert 'cannot mount the volume "host"' in waiting["message"]


def test_without_namespaces_a_program_gets_a_kubeconfig_and_no_volumes(new_cluster: Cluster) -> None:
    pods = start(new_cluster, wrapper=NO_NAMESPACES)
    pods.create("plain", pods.container("kubectl auth whoami"), restartPolicy="Never")
    volumes = [{"name": "scratch", "emptyDir": {}}]
    pods.create("mounts", pods.container(volumeMounts=mounts(scratch="/scratch")), volumes=volumes)
    wait_for_log(pods, "plain", "system:serviceaccount:default:default")
    why = 'cannot mount the volume "scratch" at /scratch: this host allows no user namespace'
    eventually("an event says why", lambda: any(why in each["message"] for each in pods.kubectl.items("events")))


@pytest.mark.parametrize("wrapper", [(), NO_NAMESPACES], ids=["namespaces", "no-namespaces"])
def test_no_process_or_file_outlives_a_killed_cluster(
    new_cluster: Cluster, tmp_path: Path, wrapper: tuple[str, ...]
) -> None:
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    pods = start(new_cluster, wrapper=("env", f"TMPDIR={temporary}", *wrapper))
    marker = f"{tmp_path}/marker"
    daemon = f"""(setsid sh -c "trap '' TERM HUP; echo up; sleep 3600; : {marker}" &); {IDLE}"""
    pods.create("daemon", pods.container(daemon))
    wait_for_log(pods, "daemon", "up")
    threads = Path(f"/proc/{new_cluster.server.child.pid}/task").iterdir()
    helpers = [Path("/proc", pid) for thread in threads for pid in (thread / "children").read_text().split()]
    assert helpers and len(processes_with(marker)) == 2 and list(temporary.iterdir())
    new_cluster.server.stop(signal.SIGKILL)
    eventually("the programs have ended", lambda: not processes_with(marker))
    eventually("the helpers have ended", lambda: not set(helpers) & set(processes_with("exec-helper")))
    assert not list(temporary.iterdir())


def test_a_stopped_node_ends_its_programs_and_restarts_them(new_cluster: Cluster, tmp_path: Path) -> None:
    pods = start(new_cluster)
    pods.create("main", pods.container(f"echo up; {IDLE} # {tmp_path}/marker"))
    wait_for_log(pods, "main", "up")
    run(built("coracle"), "node", "stop", "node01", env=pods.kubectl.env)
    eventually("the program has ended", lambda: not processes_with(f"{tmp_path}/marker"))
    run(built("coracle"), "node", "restore", "node01", env=pods.kubectl.env)
    eventually("the program runs again", lambda: processes_with(f"{tmp_path}/marker"))


def test_the_explorer_crashes_an_operator_in_its_pod(tmp_path: Path) -> None:
    manifests, report = tmp_path / "install.yaml", tmp_path / "report.json"
    manifests.write_text(run(installed("helm"), "template", "banners", OPERATOR / "chart", "--include-crds"))
    flags = (OPERATOR_MAPPING, "--nodes=1", "--only=crash", f"--manifests={manifests}", f"--report={report}")
    run(built("coracle"), "explore", *flags, OPERATOR / "banner.yaml")
    assert {trial["result"] for trial in json.loads(report.read_text())["trials"]} == {"passed"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--exec=op=./missing"], "there is no program at ./missing"),
        (["--exec=op"], "expected IMAGE=COMMAND"),
        (["--exec=op=sh", "--api-only"], "--exec needs nodes"),
    ],
)
def test_a_mapping_that_cannot_work_is_refused(flags: list[str], message: str) -> None:
    assert message in run_failing(built("coracle"), "run", *flags, "--", "true")


def test_a_program_gets_variables_from_a_file_and_is_refused_an_image_volume(new_cluster: Cluster) -> None:
    pods = start(new_cluster, "--kubernetes-version=1.35")
    writer = pods.container("echo \"MODE='a b'\" >/scratch/env", name="writer", volumeMounts=mounts(scratch="/scratch"))
    selector = {"volumeName": "scratch", "path": "env", "key": "MODE"}
    reader = pods.container('echo "$MODE,$HOSTNAME"', env=[{"name": "MODE", "valueFrom": {"fileKeyRef": selector}}])
    volumes = [{"name": "scratch", "emptyDir": {}}, {"name": "model", "image": {"reference": "model:1"}}]
    pods.create("reader", reader, initContainers=[writer], volumes=volumes, hostnameOverride="a.example.com")
    pods.create("refused", pods.container(volumeMounts=mounts(model="/model")), volumes=volumes)
    wait_for_log(pods, "reader", "a b,a.example.com")
    assert '"model"' in pods.wait_for_state("refused", "waiting", "CreateContainerConfigError")["message"]
