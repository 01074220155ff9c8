"""Which requests for built-in kinds get warnings, and how many. The generated corpus has the plain cases."""

import base64
import pathlib
import subprocess
import tempfile

from harness import STRATEGIC, container, meta, name, nothing, pod, template, workload

APP_ARMOR = "container.apparmor.security.beta.kubernetes.io/app"
SECCOMP = "seccomp.security.alpha.kubernetes.io/pod"
OLD_LABEL = {"nodeSelector": {"beta.kubernetes.io/os": "linux"}}


def _try_pod(case, annotations=None, **spec):
    case.post(case.path("pods?dryRun=All"), pod("p", **spec) | meta("p", annotations=annotations), pick=name)


def ports_that_clash(case):
    for first, second in (
        ({}, {}),
        ({}, {"protocol": "UDP"}),
        ({}, {"hostPort": 80}),
        ({"hostPort": 80}, {"hostPort": 81}),
        ({"hostPort": 80}, {"hostPort": 80, "hostIP": "192.0.2.1"}),
        ({"hostPort": 80, "hostIP": "192.0.2.2"}, {"hostPort": 80, "hostIP": "192.0.2.1"}),
        ({}, {"hostIP": "192.0.2.1"}),
        ({"name": "web"}, {"name": "web", "containerPort": 81}),
    ):
        ports = [[{"containerPort": 80} | each] for each in (first, second)]
        _try_pod(case, containers=[container("a", ports=ports[0]), container("b", ports=ports[1])])
    _try_pod(case, containers=[container(ports=3 * [{"containerPort": 80}])])


def files_that_overlap(case):
    items = lambda *paths: {"name": "c", "items": [{"key": "k", "path": path} for path in paths]}
    for source in (
        {"configMap": items("a", "ab")},
        {"configMap": items("a", "a/", "a")},
        {"configMap": items("a/b", "a", "a/c")},
        {"projected": {"sources": [{"configMap": items("a")}, {"secret": items("a/b")}, {"configMap": items("a/c")}]}},
        {"projected": {"sources": [{}, {}]}},
        {"projected": {"sources": []}},
    ):
        _try_pod(case, volumes=[{"name": "v"} | source])
    case.post(case.path("pods"), pod("stored", volumes=[{"name": "v", "projected": {}}]), pick=name)


def variables_that_hide_others(case):
    for second in ({"value": "b"}, {"value": "$(A)"}, {"value": "$(A):b"}):
        _try_pod(case, containers=[container(env=[{"name": "A", "value": "a"}, {"name": "A"} | second])])


def profiles_in_annotations(case):
    for annotation in ("runtime/default", "unconfined", "localhost/a", "localhost/", "", "odd"):
        for context in ({}, {"appArmorProfile": {"type": "RuntimeDefault"}}):
            _try_pod(case, {APP_ARMOR: annotation}, securityContext=context)
            _try_pod(case, {APP_ARMOR: annotation}, containers=[container(securityContext=context)])
    for annotation in ("docker/default", "unconfined", "localhost/a"):
        for profile in (None, {"type": "RuntimeDefault"}, {"type": "Localhost", "localhostProfile": "b"}):
            _try_pod(case, {SECCOMP: annotation}, securityContext={"seccompProfile": profile})


def a_template_is_warned_of_again_when_the_generation_moves(case):
    for kind in ("Deployment", "ReplicaSet", "StatefulSet"):
        path = case.path(f"{kind.lower()}s", "apps/v1")
        case.post(path, workload(kind, "w", OLD_LABEL), pick=name)
        case.patch(f"{path}/w", {"metadata": {"labels": {"a": "b"}}}, pick=name)
        case.patch(f"{path}/w", {"metadata": {"annotations": {"a": "b"}}}, pick=name)
        case.patch(f"{path}/w/scale", {"spec": {"replicas": 2}}, pick=name)
        case.patch(f"{path}/w/status", {"status": {"replicas": 2}}, pick=name)
    case.patch(case.path("statefulsets/w", "apps/v1"), {"spec": {"revisionHistoryLimit": -1}}, pick=name)
    case.post(case.path("pods"), pod("p", **OLD_LABEL), pick=name)
    case.patch(case.path("pods/p"), {"spec": {"containers": [container(image="other")]}}, STRATEGIC, pick=name)


def jobs(case):
    path = case.path("jobs", "batch/v1")
    spec = {"template": template("j", restartPolicy="Never"), "completionMode": "Indexed", "completions": 100001}
    for parallelism in (10000, 10001):
        case.post(f"{path}?dryRun=All", meta("j") | {"spec": spec | {"parallelism": parallelism}}, pick=name)
    case.delete(f"{path}/none")
    case.delete(f"{path}/none", {"propagationPolicy": "Orphan"})
    case.delete(f"{path}/none", {"orphanDependents": False})
    case.delete(path, pick=nothing)


def services(case):
    for spec in (
        {"clusterIP": "None", "sessionAffinity": "None"},
        {"clusterIP": "None", "sessionAffinity": "ClientIP", "loadBalancerIP": "192.0.2.01"},
        {"type": "ExternalName", "externalName": "example.com", "externalIPs": ["192.0.2.1"]},
        {"type": "LoadBalancer", "loadBalancerSourceRanges": [" 10.0.0.1/8", "10.0.0.1/08", "2001:DB8::1/64"]},
    ):
        case.post(case.path("services?dryRun=All"), meta("s") | {"spec": {"ports": [{"port": 80}]} | spec}, pick=name)


def every_request_for_endpoints(case):
    path = case.path("endpoints")
    case.post(path, meta("e"), pick=name)
    case.post(path, meta("E"))
    case.patch(f"{path}/e", {"metadata": {"labels": {"a": "b"}}}, pick=name)
    watch = case.cluster.send("GET", f"{path}?watch=true")
    case.record("warnings of a watch", len(watch.headers.get_all("Warning") or []))
    watch.close()
    case.delete(f"{path}/e", pick=nothing)
    case.delete(path, pick=nothing)


def tls_secrets(case):
    def pair(kind):
        """A certificate, and its key in PKCS #8 and, but for Ed25519, in the older form."""
        with tempfile.TemporaryDirectory() as at:
            run = lambda command: subprocess.run(f"openssl {command}".split(), cwd=at, capture_output=True).stdout
            certificate = run(f"req -x509 -newkey {kind} -nodes -keyout key -subj /CN=a")
            key = pathlib.Path(at, "key").read_bytes()
            return certificate, key, run("pkey -in key -traditional") or key

    def send(certificate, key):
        data = {"tls.crt": base64.b64encode(certificate).decode(), "tls.key": base64.b64encode(key).decode()}
        case.post(case.path("secrets?dryRun=All"), meta("s") | {"type": "kubernetes.io/tls", "data": data}, pick=name)

    curve = "ec -pkeyopt ec_paramgen_curve:"
    for kind in ("rsa:1024", f"{curve}prime256v1", f"{curve}secp521r1", "ed25519"):
        certificate, key, older = pair(kind)
        send(certificate, key)
        send(key + certificate, certificate + older)
        send(certificate, pair(kind)[1])
    send(b"", b"")
    send(key, certificate)
    send(certificate, b"not a key")
    send(certificate, pair("rsa:1024")[1])
