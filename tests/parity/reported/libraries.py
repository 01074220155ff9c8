"""Text that Go's libraries and Rust's read differently: patterns, CEL, formats, quantities, times and negotiation."""

from harness import CRDS, config_map, meta, pod


def _schema(case, label, schema):
    """A dry run of a definition whose one field has this schema. Its default is checked against it, rules and all."""
    group = f"{case.id}.example.com"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": schema}}},
    }
    with case.unrecorded():
        case.post(
            f"{CRDS}?dryRun=All",
            {
                **meta(f"things.{group}"),
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"plural": "things", "kind": "Thing"},
                    "versions": [version],
                },
            },
        )
    case.record(label, case.code)


def _patterns(case, *rows):
    for pattern, text in rows:
        _schema(case, f"{pattern} on {text!r}", {"type": "string", "pattern": pattern, "default": text})


def _rules(case, *rules):
    for rule in rules:
        _schema(
            case, rule, {"type": "string", "maxLength": 9, "default": "x", "x-kubernetes-validations": [{"rule": rule}]}
        )


def _code(case, path, headers=None):
    response = case.cluster.send("GET", path, None, headers)
    case.record(f"GET {path} {(headers or {}).get('Accept', '')}", response.status)
    response.close()


def patterns_that_go_accepts(case):
    _patterns(
        case,
        (r"^\p{L}{1,256}$", "a"),
        (r"^([\p{L}\p{Z}\p{N}_.:/=+\-@]{0,256})$", "a b"),
        (r"^[^\p{C}]{1,512}$", "a"),
        (r"^[^\x{D800}-\x{DFFF}]*$", "a"),
        (r"^(?P<a>x)|(?P<a>y)$", "y"),
    )
    _rules(case, r"self.matches(r'^[\p{L}\p{N}]{1,256}$')")


def patterns_that_go_refuses(case):
    _patterns(
        case,
        (r"^a?+$", "a"),
        (r"^a{2}{3}$", "aaaaaa"),
        (r"^([a-z0-9]{1,63}\.){0,127}[a-z]+$", "a.b"),
        (r"^\p{Alpha}$", "a"),
        (r"^\p{IsLatin}$", "a"),
    )


def cel_libraries(case):
    _rules(
        case,
        "quantity('1.5Gi').isInteger()",
        "quantity('0.5Gi').asInteger() == 536870912",
        "quantity('1000m').isInteger()",
        "[duration('1s')].filter(x, false).sum() == duration('0s')",
        "timestamp('9999-12-31T23:59:59Z').getDate() == 31",
    )


def formats(case):
    for name in ("k8s-short-name", "k8s-long-name"):
        for text in ("a", "A_"):
            _schema(case, f"{name} {text}", {"type": "string", "format": name, "default": text})
    _schema(case, "an integer's default of 1.0", {"type": "integer", "default": 1.0})


def quantities(case):
    for text in ["1.234", "1.234k", "1.5Gi", "1500m", "1E3", "1e30", "0.5"]:
        with case.unrecorded():
            answer = case.post(
                case.path("resourcequotas?dryRun=All"), {**meta("q"), "spec": {"hard": {"memory": text}}}
            )
        case.record(f"quantity {text}", answer["spec"]["hard"] if case.code == 201 else case.code)


def times(case):
    for text in [
        "9999-12-31T23:59:59Z",
        "2024-01-01T00:00Z",
        "2024-01-01T23:59:60Z",
        "2024-01-01T00:00:00+0200",
        "2024-01-01T00:00:00.999+02:00",
    ]:
        with case.unrecorded():
            answer = case.post(
                case.path("events?dryRun=All"),
                {**meta("e"), "involvedObject": {"namespace": case.id}, "firstTimestamp": text},
            )
        # The times are recorded with slashes, so that the harness does not mask them.
        case.record(
            f"time {text}".replace("-", "/"),
            answer["firstTimestamp"].replace("-", "/") if case.code == 201 else case.code,
        )


def negotiation(case):
    maps = case.path("configmaps")
    case.must_create(maps, config_map("a"))
    for accept in ["application/vnd.kubernetes.protobuf", "application/json;as=Table;v=v1beta1;g=meta.k8s.io"]:
        _code(case, maps, {"Accept": accept})
    _code(
        case,
        f"{maps}?watch=true&timeoutSeconds=1",
        {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Origin": "https://localhost",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
        },
    )
    for path in ["/readyz/etcd", "/healthz/etcd", "/readyz/informer-sync"]:
        _code(case, path)


def pod_security_of_an_older_version(case):
    labels = {"pod-security.kubernetes.io/enforce": "baseline", "pod-security.kubernetes.io/enforce-version": "v1.30"}
    case.must_patch(f"/api/v1/namespaces/{case.id}", {"metadata": {"labels": labels}})
    probed = pod("a")
    probed["spec"]["containers"][0]["livenessProbe"] = {"httpGet": {"host": "127.0.0.1", "port": 80}}
    case.wait(lambda: case.post(case.path("pods?dryRun=All"), pod("b", hostPID=True))["code"] == 403)
    case.post(case.path("pods?dryRun=All"), probed, pick=lambda _: None)
