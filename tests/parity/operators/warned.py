"""Which requests for built-in kinds get warnings, and how many. The generated corpus has the plain cases."""

import base64
import pathlib
import subprocess
import tempfile

from harness import STRATEGIC, container, meta, name, nothing, pod, template, workload

APP_ARMOR = "container.apparmor.security.beta.kubernetes.io/app"
SECCOMP = "seccomp.security.alpha.kubernetes.io/pod"
OLD_LABEL = {"nodeSelector": {"beta.kubernetes.io/os": "linux"}}


def _try_pod(k, annotations=None, **spec):
    k.post(k.path("pods?dryRun=All"), pod("p", **spec) | meta("p", annotations=annotations), pick=name)


def ports_that_clash(k):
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
        _try_pod(k, containers=[container("a", ports=ports[0]), container("b", ports=ports[1])])
    _try_pod(k, containers=[container(ports=3 * [{"containerPort": 80}])])


def files_that_overlap(k):
    items = lambda *paths: {"name": "c", "items": [{"key": "k", "path": path} for path in paths]}
    for source in (
        {"configMap": items("a", "ab")},
        {"configMap": items("a", "a/", "a")},
        {"configMap": items("a/b", "a", "a/c")},
        {"projected": {"sources": [{"configMap": items("a")}, {"secret": items("a/b")}, {"configMap": items("a/c")}]}},
        {"projected": {"sources": [{}, {}]}},
        {"projected": {"sources": []}},
    ):
        _try_pod(k, volumes=[{"name": "v"} | source])
    k.post(k.path("pods"), pod("stored", volumes=[{"name": "v", "projected": {}}]), pick=name)


def variables_that_hide_others(k):
    for second in ({"value": "b"}, {"value": "$(A)"}, {"value": "$(A):b"}):
        _try_pod(k, containers=[container(env=[{"name": "A", "value": "a"}, {"name": "A"} | second])])


def profiles_in_annotations(k):
    for annotation in ("runtime/default", "unconfined", "localhost/a", "localhost/", "", "odd"):
        for context in ({}, {"appArmorProfile": {"type": "RuntimeDefault"}}):
            _try_pod(k, {APP_ARMOR: annotation}, securityContext=context)
            _try_pod(k, {APP_ARMOR: annotation}, containers=[container(securityContext=context)])
    for annotation in ("docker/default", "unconfined", "localhost/a"):
        for profile in (None, {"type": "RuntimeDefault"}, {"type": "Localhost", "localhostProfile": "b"}):
            _try_pod(k, {SECCOMP: annotation}, securityContext={"seccompProfile": profile})


def a_template_is_warned_of_again_when_the_generation_moves(k):
    for kind in ("Deployment", "ReplicaSet", "StatefulSet"):
        path = k.path(f"{kind.lower()}s", "apps/v1")
        k.post(path, workload(kind, "w", OLD_LABEL), pick=name)
        k.patch(f"{path}/w", {"metadata": {"labels": {"a": "b"}}}, pick=name)
        k.patch(f"{path}/w", {"metadata": {"annotations": {"a": "b"}}}, pick=name)
        k.patch(f"{path}/w/scale", {"spec": {"replicas": 2}}, pick=name)
        k.patch(f"{path}/w/status", {"status": {"replicas": 2}}, pick=name)
    k.patch(k.path("statefulsets/w", "apps/v1"), {"spec": {"revisionHistoryLimit": -1}}, pick=name)
    k.post(k.path("pods"), pod("p", **OLD_LABEL), pick=name)
    k.patch(k.path("pods/p"), {"spec": {"containers": [container(image="other")]}}, STRATEGIC, pick=name)


def jobs(k):
    path = k.path("jobs", "batch/v1")
    spec = {"template": template("j", restartPolicy="Never"), "completionMode": "Indexed", "completions": 100001}
    for parallelism in (10000, 10001):
        k.post(f"{path}?dryRun=All", meta("j") | {"spec": spec | {"parallelism": parallelism}}, pick=name)
    k.delete(f"{path}/none")
    k.delete(f"{path}/none", {"propagationPolicy": "Orphan"})
    k.delete(f"{path}/none", {"orphanDependents": False})
    k.delete(path, pick=nothing)


def services(k):
    for spec in (
        {"clusterIP": "None", "sessionAffinity": "None"},
        {"clusterIP": "None", "sessionAffinity": "ClientIP", "loadBalancerIP": "192.0.2.01"},
        {"type": "ExternalName", "externalName": "example.com", "externalIPs": ["192.0.2.1"]},
        {"type": "LoadBalancer", "loadBalancerSourceRanges": [" 10.0.0.1/8", "10.0.0.1/08", "2001:DB8::1/64"]},
    ):
        k.post(k.path("services?dryRun=All"), meta("s") | {"spec": {"ports": [{"port": 80}]} | spec}, pick=name)


def every_request_for_endpoints(k):
    path = k.path("endpoints")
    k.post(path, meta("e"), pick=name)
    k.post(path, meta("E"))
    k.patch(f"{path}/e", {"metadata": {"labels": {"a": "b"}}}, pick=name)
    watch = k.cluster.send("GET", f"{path}?watch=true")
    k.see("warnings of a watch", len(watch.headers.get_all("Warning") or []))
    watch.close()
    k.delete(f"{path}/e", pick=nothing)
    k.delete(path, pick=nothing)


def tls_secrets(k):
    def pair(kind):
        """A certificate, and its key in PKCS #8 and, but for Ed25519, in the older form."""
        with tempfile.TemporaryDirectory() as at:
            run = lambda command: subprocess.run(f"openssl {command}".split(), cwd=at, capture_output=True).stdout
            certificate = run(f"req -x509 -newkey {kind} -nodes -keyout key -subj /CN=a")
            key = pathlib.Path(at, "key").read_bytes()
            return certificate, key, run("pkey -in key -traditional") or key

    def send(certificate, key):
        data = {"tls.crt": base64.b64encode(certificate).decode(), "tls.key": base64.b64encode(key).decode()}
        k.post(k.path("secrets?dryRun=All"), meta("s") | {"type": "kubernetes.io/tls", "data": data}, pick=name)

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
