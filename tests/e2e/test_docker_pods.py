"""A pod in Docker has the isolation, the mounts and the status that a kubelet would give it, or does not start."""

import json
from collections.abc import Iterator

import pytest
from harness.docker import IDLE, Pods, inspect, one_node
from harness.programs import run, try_run
from harness.waiting import eventually


@pytest.fixture(scope="module")
def pods(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pods]:
    folder = tmp_path_factory.mktemp("pods")
    rule = {"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}
    (folder / "no-mkdir.json").write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}))
    (folder / "empty.json").write_text("{}")
    with one_node(folder, f"--seccomp-profile-root={folder}", "--allowed-unsafe-sysctls=net.core.*") as pods:
        for handler in ("runc", "absent"):
            pods.apply("RuntimeClass", handler, apiVersion="node.k8s.io/v1", handler=handler)
        # Its eviction takes a while, and so goes on during the other tests.
        pods.create(
            "hoarder",
            pods.container(f"head -c 2000000 /dev/zero >/e/f; {IDLE}", volumeMounts=[{"name": "e", "mountPath": "/e"}]),
            volumes=[{"name": "e", "emptyDir": {"sizeLimit": "1Mi"}}],
        )
        yield pods


def localhost(name: str) -> dict[str, str]:
    return {"type": "Localhost", "localhostProfile": name}


def warnings(pods: Pods, pod: str) -> str:
    events = pods.kubectl.items("events", f"--field-selector=involvedObject.name={pod},type=Warning")
    return "\n".join(event["message"] for event in events)


def test_isolation_that_docker_has_is_applied(pods: Pods) -> None:
    sysctls = {"net/ipv4/ip_local_port_range": "40000 41000", "net.core.somaxconn": "77"}
    security = {
        "seccompProfile": localhost("no-mkdir.json"),
        "sysctls": [{"name": name, "value": value} for name, value in sysctls.items()],
        "supplementalGroupsPolicy": "Strict",
        "supplementalGroups": [7],
        "runAsGroup": 5,
    }
    usual = pods.container(name="usual", securityContext={"seccompProfile": {"type": "RuntimeDefault"}})
    pods.create("confined", pods.container(), usual, securityContext=security, runtimeClassName="runc")
    pods.kubectl.wait_for_ready_pod("confined")
    shown = pods.sh("confined", "cat /proc/sys/net/ipv4/ip_local_port_range /proc/sys/net/core/somaxconn; id -G")
    assert shown.split() == ["40000", "41000", "77", "5", "7"]
    assert "not permitted" in pods.sh("confined", "mkdir /tmp/d 2>&1 || true")
    assert pods.sh("confined", "mkdir /tmp/d; grep Seccomp: /proc/self/status", index=1).split() == ["Seccomp:", "2"]
    assert inspect(pods.id("confined"))["HostConfig"]["Runtime"] == "runc"


def test_a_pod_does_not_start_without_its_isolation_and_an_event_names_the_field(pods: Pods) -> None:
    def securing(**security: object) -> dict[str, object]:
        return {"securityContext": security}

    cases = [
        ("hostUsers", {"hostUsers": False}),
        ("runtimeClassName", {"runtimeClassName": "absent"}),
        ("seccompProfile", securing(seccompProfile=localhost("absent.json"))),
        ("seccompProfile", securing(seccompProfile=localhost("empty.json"))),
        ("seccompProfile", securing(seccompProfile={"type": "Unconfined"})),
        ("appArmorProfile", securing(appArmorProfile=localhost("absent"))),
        ("sysctls", securing(sysctls=[{"name": "kernel.msgmax", "value": "9000"}])),
        ("sysctls", securing(sysctls=[{"name": "net.ipv4.tcp_syncookies", "value": "many"}])),
        ("supplementalGroupsPolicy", securing(supplementalGroupsPolicy="Strict")),
    ]
    for number, (_, spec) in enumerate(cases):
        pods.create(f"refused-{number}", **spec)
    for number, (field, _) in enumerate(cases):
        name = f"refused-{number}"
        eventually(f"an event of {name} names {field}", lambda name=name, field=field: field in warnings(pods, name))
        assert "running" not in pods.status(name)["state"]


def test_a_resize_changes_the_limits_of_the_running_container(pods: Pods) -> None:
    def resources(cpu: str, memory: str) -> dict[str, dict[str, str]]:
        return {"requests": {"cpu": "10m"}, "limits": {"cpu": cpu, "memory": memory}}

    pods.create("resized", pods.container(resources=resources("500m", "64Mi")))
    pods.kubectl.wait_for_ready_pod("resized")
    container = pods.id("resized")
    patch = {"spec": {"containers": [{"name": "main", "resources": resources("250m", "128Mi")}]}}
    pods.kubectl("patch", "pod", "resized", "--subresource=resize", f"--patch={json.dumps(patch)}")
    pods.kubectl.wait("jsonpath={.status.containerStatuses[0].resources.limits.memory}=128Mi", "pod/resized")
    shown = inspect(container)
    limits = shown["HostConfig"]
    assert shown["State"]["Running"]
    assert (limits["CpuQuota"] / limits["CpuPeriod"], limits["Memory"]) == (0.25, 128 << 20)


def test_a_network_policy_gets_a_warning(pods: Pods) -> None:
    policy = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}}}"
    done = try_run(pods.kubectl.program, "create", "-f-", stdin=policy, env=pods.kubectl.env)
    assert done.returncode == 0 and "does not enforce NetworkPolicies" in done.stderr


def test_a_host_port_listens_only_at_its_host_ip(pods: Pods) -> None:
    ports = [{"containerPort": 80, "hostPort": 8081, "hostIP": "127.0.0.1"}, {"containerPort": 81, "hostPort": 8082}]
    serve = f"echo hi >/tmp/index.html; httpd -p 80 -h /tmp; httpd -p 81 -h /tmp; {IDLE}"
    pods.create("ports", pods.container(serve, ports=ports))
    pods.kubectl.wait_for_ready_pod("ports")
    node = pods.kubectl.get("pod", "ports")["status"]["hostIP"]
    pods.wait_for_lines("ports", f"wget -qO- {node}:8082", "hi")
    assert "refused" in pods.sh("ports", f"wget -qO- {node}:8081 2>&1 || true")
    network = f"container:coracle-{inspect(pods.id('ports'))['Config']['Labels']['coracle.dev/cluster']}_node01"
    assert run("docker", "run", "--rm", f"--network={network}", pods.image, "wget", "-qO-", "127.0.0.1:8081") == "hi\n"


def test_a_pod_with_the_longest_name_has_mounts_within_a_secret_that_outlast_its_updates(pods: Pods) -> None:
    name = "long-" + "n" * 248
    pods.apply("Secret", "outer", stringData={"key": "old"})
    volumes = [{"name": "outer", "secret": {"secretName": "outer"}}, {"name": "inner", "emptyDir": {}}]
    mounts = [{"name": "outer", "mountPath": "/etc/a/"}, {"name": "inner", "mountPath": "/etc/a/b/c"}]
    pods.create(name, pods.container(f"echo inner >/etc/a/b/c/f; {IDLE}", volumeMounts=mounts), volumes=volumes)
    pods.wait_for_lines(name, "cat /etc/a/b/c/f /etc/a/key", "inner", "old")
    pods.apply("Secret", "outer", stringData={"key": "new"})
    pods.wait_for_lines(name, "cat /etc/a/b/c/f /etc/a/key", "inner", "new")


def test_a_termination_message_comes_from_its_file_or_from_the_log(pods: Pods) -> None:
    fallback = {"terminationMessagePolicy": "FallbackToLogsOnError"}
    locked = {"runAsUser": 1000, "readOnlyRootFilesystem": True}
    numbers = [f"{number}\n" for number in range(1, 2001)]
    cases = [
        ("echo result >/dev/termination-log", {"securityContext": locked}, "result\n"),
        ("seq 2000 >/why; exit 1", {"terminationMessagePath": "/why", **fallback}, "".join(numbers)[-4096:][:3072]),
        ("seq 2000; exit 1", fallback, "".join(numbers[-80:])),
        ("seq 2000", fallback, None),
    ]
    containers = [pods.container(script, f"c{number}", **fields) for number, (script, fields, _) in enumerate(cases)]
    pods.create("messages", *containers, restartPolicy="Never")
    pods.create("again", pods.container("echo once >>/dev/termination-log; exit 1"))
    pods.kubectl.wait("jsonpath={.status.phase}=Failed", "pod/messages")
    messages = [pods.status("messages", number)["state"]["terminated"].get("message") for number in range(len(cases))]
    assert messages == [message for _, _, message in cases]
    eventually("it has run twice", lambda: "BackOff" in pods.kubectl.event_reasons("again"))
    assert pods.wait_for_state("again", "terminated", field="lastState")["message"] == "once\n"
    pods.kubectl("delete", "pod", "again", "--wait=false")


def test_a_probe_that_times_out_is_killed_with_its_children(pods: Pods) -> None:
    command = ["sh", "-c", "pidof tail | wc -w >>/tmp/left; tail -f /dev/null; true"]
    pods.create("slow", pods.container(readinessProbe={"exec": {"command": command}, "periodSeconds": 1}))
    pods.wait_for_lines("slow", "sed -n 3p /tmp/left | wc -l", "1")
    assert set(pods.sh("slow", "cat /tmp/left").split()) == {"0"}
    assert "timed out" in warnings(pods, "slow")
    pods.kubectl("delete", "pod", "slow", "--wait=false")


def test_a_pod_that_outgrows_an_empty_dir_is_evicted(pods: Pods) -> None:
    pods.kubectl.wait("jsonpath={.status.phase}=Failed", "pod/hoarder")
    status = pods.kubectl.get("pod", "hoarder")["status"]
    assert status["reason"] == "Evicted" and 'volume "e" exceeds the limit "1Mi"' in status["message"]
    assert "terminated" in status["containerStatuses"][0]["state"]
