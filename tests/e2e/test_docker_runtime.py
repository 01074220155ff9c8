"""Real containers, on `coracle up --runtime docker` and on agents of their own."""

import base64
import json
import secrets
import socket
import urllib.request
from collections.abc import Iterator
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest
from harness.cluster import Cluster
from harness.docker import IDLE, Pods, free_pod_range, inspect, labelled, require_docker
from harness.kubectl import Object
from harness.programs import Processes, installed, run, run_failing, try_run
from harness.waiting import eventually

from tools.launcher import ROOT, built

SERVE = "hostname >/tmp/index.html; touch /tmp/ready; httpd -p 8080 -h /tmp; " + IDLE
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def probe(**action: Object) -> Object:
    return {**action, "periodSeconds": 1, "timeoutSeconds": 20, "failureThreshold": 1}


def cluster_label(container: str) -> str:
    return f"coracle.dev/cluster={inspect(container)['Config']['Labels']['coracle.dev/cluster']}"


@pytest.fixture(scope="module")
def image() -> Iterator[str]:
    require_docker()
    name = f"coracle-test-{secrets.token_hex(4)}:local"
    run(ROOT / "tools/busybox-image", name, "curl", "openssl")
    yield name
    run("docker", "image", "rm", name)


@pytest.fixture(scope="module")
def shared(image: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pods]:
    folder = tmp_path_factory.mktemp("docker")
    cluster = Cluster(Processes(folder), folder)
    try:
        cluster.up("--runtime=docker", "--nodes=2", "--memory", f"--cluster-cidr={free_pod_range()}")
        pods = Pods(cluster.kubectl, image)
        pods.create("client", nodeName="node01")
        label = cluster_label(pods.id("client"))
        yield pods
    finally:
        print(try_run(cluster.kubectl.program, "get", "events", env=cluster.kubectl.env).stdout)
        status = cluster.server.stop()
        cluster.processes.end()
    assert (status, labelled(label)) == (0, [])
    assert not run("docker", "images", "-q", f"--filter=label={label.replace('/cluster', '/sandbox-image-of')}")


@pytest.fixture
def pods(shared: Pods) -> Iterator[Pods]:
    yield shared
    # pytest shows this for a failed test only.
    print(shared.kubectl("get", "pods,events", "--output=wide"))
    shared.kubectl("delete", "pods", "--selector=app!=client", "--grace-period=1", "--wait=false")
    shared.kubectl("delete", "events", "--all", "--wait=false")


def test_without_docker_the_error_points_to_the_simulated_runtime(tmp_path: Path) -> None:
    flags = ("--runtime=docker", "--memory", "--port=0", f"--dir={tmp_path}")
    message = run_failing(built("coracle"), "up", *flags, env={"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"})
    assert "cannot reach Docker" in message and "--runtime simulated" in message


def test_a_pod_gets_its_environment_and_volumes_and_their_updates(pods: Pods) -> None:
    pods.apply("ConfigMap", "settings", data={"colour": "red", "gone": "soon"})
    pods.apply("Secret", "keys", stringData={"key": "a 'b' $(c)"})
    labels = {"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}
    volumes = {
        "work": {"emptyDir": {}},
        "settings": {"configMap": {"name": "settings"}},
        "keys": {"secret": {"secretName": "keys", "defaultMode": 0o400}},
        "about": {"projected": {"sources": [{"downwardAPI": {"items": [labels]}}]}},
    }
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in volumes]
    main = pods.container(
        f'echo "$0" >/work/argument; {IDLE}',
        args=["$(SET_colour) $(NODE) $$(NODE)"],
        envFrom=[{"prefix": "SET_", "configMapRef": {"name": "settings"}}],
        env=[
            {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "key"}}},
        ],
        volumeMounts=[*mounts, {"name": "settings", "mountPath": "/etc/colour", "subPath": "colour"}],
        securityContext={"readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False},
    )
    pods.create(
        "files",
        main,
        initContainers=[pods.container("echo first >/work/init", "init", volumeMounts=mounts)],
        volumes=[{"name": name, **source} for name, source in volumes.items()],
        securityContext={"runAsUser": 1000, "runAsGroup": 2000, "fsGroup": 3000},
    )
    node = pods.kubectl.wait_for_ready_pod("files")
    pods.wait_for_lines("files", "cat /work/argument /work/init", f"red {node} $(NODE)", "first")
    assert pods.sh("files", 'echo "$KEY"; cat /keys/key').splitlines() == ["a 'b' $(c)"] * 2
    assert pods.sh("files", "cat /etc/colour /settings/colour; stat -Lc ' %a %g' /keys/key") == "redred 440 3000"
    assert pods.sh("files", "id -u; id -G; grep NoNewPrivs /proc/self/status").split()[::2] == ["1000", "3000", "1"]
    assert "Read-only" in pods.sh("files", "touch /tmp/x 2>&1 || true")

    pods.apply("ConfigMap", "settings", data={"colour": "blue"})
    pods.kubectl("label", "pod", "files", "tier=new")
    shown = "ls /settings; cat /settings/colour; echo; cat /about/labels"
    pods.wait_for_lines("files", shown, "colour", "blue", 'app="files"', 'tier="new"')


def test_a_pod_reaches_the_api_server_as_its_service_account(pods: Pods) -> None:
    review = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
    for host in ("$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT", "kubernetes.default.svc.cluster.local"):
        answer = pods.sh(
            "client",
            f'curl -sS --cacert {ACCOUNT}/ca.crt -H "Authorization: Bearer $(cat {ACCOUNT}/token)" '
            f"--json '{review}' https://{host}/apis/authentication.k8s.io/v1/selfsubjectreviews",
        )
        assert json.loads(answer)["status"]["userInfo"]["username"] == "system:serviceaccount:default:default"


def test_a_service_leads_to_ready_pods_on_any_node(pods: Pods) -> None:
    kubectl = pods.kubectl
    ready = probe(httpGet={"path": "/ready", "port": "http"})
    server = pods.container(SERVE, ports=[{"name": "http", "containerPort": 8080}], readinessProbe=ready)
    pods.create("web-1", server, pods.container(name="beside"), nodeName="node01")
    pods.create("web-2", server, nodeName="node02", hostname="web-2", subdomain="all")
    ports = [{"port": 80, "targetPort": "http", "nodePort": 30080}]
    pods.apply("Service", "web", spec={"selector": {"app": "web"}, "type": "NodePort", "ports": ports})
    pods.apply("Service", "all", spec={"selector": {"app": "web"}, "clusterIP": "None"})
    kubectl.wait("condition=Ready", "pod/web-1", "pod/web-2")

    ip = kubectl.get("pod", "web-2")["status"]["podIP"]
    node = kubectl.get("node", "node02")
    assert ip_address(ip) in ip_network(node["spec"]["podCIDR"])
    assert pods.sh("web-1", "wget -qO- 127.0.0.1:8080", index=1) == "web-1"
    assert pods.sh("client", f"wget -qO- {ip}:8080") == "web-2"
    # This name is the last to exist. It is fully qualified, so that a query that comes too early stays in the cluster.
    pods.wait_for_lines("client", "wget -qO- web-2.all.default.svc.cluster.local.:8080", "web-2")
    many = "for _ in $(seq 30); do wget -qO- web || echo failed; done"
    pods.wait_for_lines("client", many, "web-1", "web-2")

    pods.sh("web-2", "rm /tmp/ready")
    pods.wait_for_lines("client", many, "web-1")
    address = next(each["address"] for each in node["status"]["addresses"] if each["type"] == "InternalIP")
    assert ip_address(address) in ip_network(node["spec"]["podCIDR"])
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    eventually("the node port", lambda: {fetch(f"http://{address}:30080").read() for _ in range(20)} == {b"web-1\n"})
    assert "Unhealthy" in kubectl.event_reasons("web-2")

    pods.sh("web-1", "rm /tmp/ready")
    pods.wait_for_lines("client", "wget -qO- web 2>&1 | grep -o 'Connection refused'", "Connection refused")


def test_a_service_carries_datagrams(pods: Pods) -> None:
    # The node's own name server is a UDP server that needs no image.
    address = pods.sh("client", "ip route | grep ^10.96.0.0").split()[2]
    ports = [{"port": 53, "protocol": "UDP"}]
    pods.apply("Service", "names", spec={"ports": ports})
    pods.apply("Endpoints", "names", subsets=[{"addresses": [{"ip": address}], "ports": ports}])
    ip = pods.kubectl.get("service", "names")["spec"]["clusterIP"]
    pods.wait_for_lines(
        "client", f"nslookup -type=a kubernetes.default.svc.cluster.local. {ip} | grep -o 10.96.0.1$", "10.96.0.1"
    )


def test_a_tls_server_is_probed_and_reached_at_its_host_port(pods: Pods) -> None:
    certify = "openssl req -config /dev/null -x509 -newkey ed25519 -nodes -subj /CN=x -keyout /tls/key -out /tls/crt"
    mounts = [{"name": "tls", "mountPath": "/tls", "subPath": "made/here"}]
    server = pods.container(
        "exec openssl s_server -www -accept 8443 -key /tls/key -cert /tls/crt",
        ports=[{"containerPort": 8443, "hostPort": 443}],
        readinessProbe=probe(httpGet={"scheme": "HTTPS", "port": 8443}),
        volumeMounts=mounts,
    )
    pods.create(
        "secure",
        server,
        pods.container(name="beside"),
        initContainers=[pods.container(certify, "certify", volumeMounts=mounts)],
        volumes=[{"name": "tls", "emptyDir": {"medium": "Memory"}}],
        shareProcessNamespace=True,
        hostAliases=[{"ip": "127.0.0.9", "hostnames": ["nearby"]}],
    )
    pods.kubectl.wait_for_ready_pod("secure")
    assert "127.0.0.9" in pods.sh("secure", "pidof openssl; grep nearby /etc/hosts", index=1)
    address = pods.kubectl.get("pod", "secure")["status"]["hostIP"]
    pods.wait_for_lines("client", f"curl -sk -o /dev/null -w '%{{http_code}}' https://{address}", "200")


def test_limits_are_enforced(pods: Pods) -> None:
    resources = {"limits": {"memory": "24Mi", "cpu": "500m"}}
    pods.create("greedy", pods.container("sleep 1; exec tail /dev/zero", resources=resources), restartPolicy="Never")
    assert pods.wait_for_state("greedy", "terminated").items() >= {"reason": "OOMKilled", "exitCode": 137}.items()
    limits = inspect(pods.id("greedy"))["HostConfig"]
    assert (limits["CpuQuota"], limits["CpuPeriod"]) == (50_000, 100_000)


def test_probes_and_hooks_gate_a_container_and_restart_it(pods: Pods) -> None:
    main = pods.container(
        SERVE,
        lifecycle={"postStart": {"exec": {"command": ["touch", "/tmp/alive"]}}},
        startupProbe={**probe(exec={"command": ["test", "-f", "/tmp/go"]}), "failureThreshold": 600},
        readinessProbe=probe(tcpSocket={"port": 8080}),
        livenessProbe=probe(exec={"command": ["test", "-f", "/tmp/alive"]}),
    )
    pods.create("probed", main)
    eventually("the startup probe fails", lambda: "Unhealthy" in pods.kubectl.event_reasons("probed"))
    first = pods.id("probed")
    assert (pods.status("probed")["started"], pods.status("probed")["ready"]) == (False, False)
    pods.sh("probed", "touch /tmp/go")
    pods.kubectl.wait_for_ready_pod("probed")
    pods.sh("probed", "rm /tmp/alive")
    eventually("it restarts", lambda: pods.status("probed")["restartCount"] == 1)
    assert pods.status("probed")["lastState"]["terminated"]["containerID"] == f"docker://{first}"
    assert not inspect(first)["State"]["Running"]


def test_a_deleted_pod_has_its_hook_then_its_signal_and_then_is_killed(pods: Pods) -> None:
    hook = {"preStop": {"exec": {"command": ["touch", "/tmp/hooked"]}}}
    polite = "trap 'test -f /tmp/hooked && exit 7' TERM; touch /tmp/ready; sleep 3600 & wait"
    pods.create("polite", pods.container(polite, lifecycle=hook), terminationGracePeriodSeconds=600)
    pods.create("deaf", pods.container("exec sleep 3600"), terminationGracePeriodSeconds=1)
    pods.wait_for_lines("polite", "ls /tmp", "ready")
    for name, code in (("polite", 7), ("deaf", 137)):
        pods.kubectl.wait_for_ready_pod(name)
        pods.kubectl("patch", "pod", name, "-p", '{"metadata": {"finalizers": ["example.com/kept"]}}')
        pods.kubectl("delete", "pod", name, "--wait=false")
        assert pods.wait_for_state(name, "terminated")["exitCode"] == code
        uid = pods.kubectl.get("pod", name)["metadata"]["uid"]
        eventually("nothing is left", lambda uid=uid: not pods.leftovers(uid))


def test_a_finished_pod_keeps_its_output_until_it_is_deleted(pods: Pods) -> None:
    pods.create("once", pods.container("echo done"), restartPolicy="OnFailure")
    pods.create("typo", {**pods.container(), "command": ["no-such-program"]}, restartPolicy="Never")
    assert "no-such-program" in pods.wait_for_state("typo", "terminated", "StartError")["message"]
    pods.kubectl.wait("jsonpath={.status.phase}=Succeeded", "pod/once")
    uid = pods.kubectl.get("pod", "once")["metadata"]["uid"]
    eventually("the sandbox stops", lambda: not run("docker", "ps", "-q", f"--filter=label=coracle.dev/uid={uid}"))
    assert run("docker", "logs", pods.id("once")) == "done\n"
    pods.kubectl("delete", "pod", "once")
    eventually("nothing is left", lambda: not pods.leftovers(uid))


def test_a_pod_that_reaches_for_the_host_or_for_root_is_refused(pods: Pods, tmp_path: Path) -> None:
    pods.create("privileged", pods.container(securityContext={"privileged": True}))
    pods.create("path", volumes=[{"name": "v", "hostPath": {"path": str(tmp_path)}}])
    pods.create("network", hostNetwork=True)
    pods.create("root", securityContext={"runAsNonRoot": True})
    for name in ("privileged", "path", "network"):
        assert "--allow-privileged" in pods.wait_for_state(name, "waiting", "CreateContainerConfigError")["message"]
        assert not pods.leftovers(pods.kubectl.get("pod", name)["metadata"]["uid"])
    assert "runAsNonRoot" in pods.wait_for_state("root", "waiting", "CreateContainerConfigError")["message"]


def test_images_are_pulled_by_policy_with_the_pods_credentials(
    pods: Pods, processes: Processes, tmp_path: Path
) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = f"127.0.0.1:{listener.getsockname()[1]}"
        password = secrets.token_hex(8)
    hashed = run("perl", "-e", "print crypt($ARGV[0], '$2y$04$' . '.' x 22)", password)
    (tmp_path / "users").write_text(f"user:{hashed}\n")
    settings = {
        "version": "0.1",
        "http": {"addr": host},
        "storage": {"inmemory": {}},
        "auth": {"htpasswd": {"realm": "test", "path": str(tmp_path / "users")}},
    }
    (tmp_path / "registry.yaml").write_text(json.dumps(settings))
    processes.start("registry", installed("docker-registry"), "serve", tmp_path / "registry.yaml").wait_for_output(
        "listening on"
    )
    login = json.dumps({"auths": {host: {"auth": base64.b64encode(f"user:{password}".encode()).decode()}}})
    (tmp_path / "config.json").write_text(login)

    name = f"{host}/web:1"
    try:
        run("docker", "tag", pods.image, name)
        run("docker", f"--config={tmp_path}", "push", name)
        run("docker", "image", "rm", name)
        pods.create("never", pods.container(image=name, imagePullPolicy="Never"))
        pods.create("pulled", pods.container(image=name), imagePullSecrets=[{"name": "login"}])
        pods.wait_for_state("never", "waiting", "ErrImageNeverPull")
        assert "credentials" in pods.wait_for_state("pulled", "waiting", "ImagePullBackOff")["message"]
        pods.apply("Secret", "login", type="kubernetes.io/dockerconfigjson", stringData={".dockerconfigjson": login})
        pods.kubectl.wait_for_ready_pod("pulled")
        assert pods.status("pulled")["imageID"].startswith(f"{host}/web@sha256:")

        pods.create("always", pods.container(image=name, imagePullPolicy="Always"))
        assert "credentials" in pods.wait_for_state("always", "waiting", "ErrImagePull", "ImagePullBackOff")["message"]
    finally:
        try_run("docker", "image", "rm", name)


def test_a_new_agent_adopts_its_containers_and_removes_only_its_orphans(
    pods: Pods, new_cluster: Cluster, tmp_path: Path
) -> None:
    subnets = f"--cluster-cidr={free_pod_range()}"
    flags = ["--runtime=docker", "--allow-privileged", subnets]
    cluster = new_cluster.start_separately({"node-controller": [subnets]})
    own = Pods(cluster.kubectl, pods.image)
    neighbour = pods.id("client")
    try:
        cluster.running["node01"].kill()
        cluster.start_agent("node01", *flags)
        (tmp_path / "host").mkdir()
        (tmp_path / "host/file").write_text("from the host")
        volumes = [{"name": "v", "hostPath": {"path": str(tmp_path / "host")}}]
        own.create(
            "kept", own.container(volumeMounts=[{"name": "v", "mountPath": "/v"}]), nodeName="node01", volumes=volumes
        )
        own.create("orphan", nodeName="node01", hostNetwork=True)
        own.create("lost", nodeName="node01")
        cluster.kubectl.wait("condition=Ready", "pods", "--all")
        before = own.status("kept")
        orphan = cluster.kubectl.get("pod", "orphan")["metadata"]["uid"]
        label = cluster_label(own.id("kept"))

        cluster.running["node01"].kill()
        cluster.kubectl("delete", "pod", "orphan", "--force")
        lost = cluster.kubectl.get("pod", "lost")["metadata"]["uid"]
        run("docker", "rm", "-f", *run("docker", "ps", "-q", f"--filter=label=coracle.dev/uid={lost}").split())
        cluster.start_agent("node01", *flags)
        eventually("the orphan is removed", lambda: not own.leftovers(orphan))
        assert own.wait_for_state("lost", "terminated", field="lastState")["reason"] == "ContainerStatusUnknown"
        eventually("the lost pod runs again", lambda: own.status("lost")["restartCount"] == 1)
        assert own.status("kept") == before
        assert own.sh("kept", "cat /v/file") == "from the host"
    finally:
        cluster.running["node01"].kill()
        run(built("coracle-agent"), "--clean-up", f"--kubeconfig={cluster.dir / 'agent.kubeconfig'}")
    assert not labelled(label)
    # The other cluster has a node01 too.
    assert inspect(neighbour)["State"]["Running"]
