"""Create, read, update and delete: the behaviour that all kinds share."""

from harness import config_map, meta, name, names, nothing, pod, spec, version, workload


def create_get_update_delete(case):
    path = case.path("configmaps")
    made = case.post(path, config_map("a", labels={"x": "y"}))
    case.get(f"{path}/a")
    case.put(f"{path}/a", made | {"data": {"b": "2"}})
    case.delete(f"{path}/a")
    case.get(f"{path}/a")
    case.delete(f"{path}/a")


def create_twice(case):
    case.must_create(case.path("configmaps"), config_map("a"))
    case.post(case.path("configmaps"), config_map("a"))


def stale_update_conflicts(case):
    made = case.must_create(case.path("configmaps"), config_map("a"))
    case.must_patch(case.path("configmaps/a"), {"data": {"a": "2"}})
    case.put(case.path("configmaps/a"), made | {"data": {"a": "3"}})
    case.patch(case.path("configmaps/a"), {"metadata": {"resourceVersion": version(made)}, "data": {"a": "4"}})
    case.put(case.path("configmaps/a"), config_map("a", {"a": "unconditional"}))


def update_that_changes_nothing_keeps_the_version(case):
    made = case.must_create(case.path("configmaps"), config_map("a"))
    case.record("put", version(case.put(case.path("configmaps/a"), made)) == version(made))
    case.record("patch", version(case.patch(case.path("configmaps/a"), {"data": {"a": "1"}})) == version(made))


def update_of_a_missing_object(case):
    case.put(case.path("configmaps/a"), config_map("a"))
    case.patch(case.path("configmaps/a"), {"data": {"a": "1"}})


def body_disagrees_with_the_url(case):
    case.must_create(case.path("configmaps"), config_map("a"))
    case.put(case.path("configmaps/a"), config_map("b"))
    case.post(case.path("configmaps"), config_map("c", namespace="default"))
    case.post(case.path("configmaps"), pod("d"))


def server_owns_uid_and_timestamps(case):
    given = "11111111-1111-1111-1111-111111111111"
    made = case.must_create(
        case.path("configmaps"), config_map("a", uid=given, creationTimestamp="2001-01-01T00:00:00Z")
    )
    case.record("own", [made["metadata"]["uid"] != given, made["metadata"]["creationTimestamp"] > "2002"])
    case.put(case.path("configmaps/a"), config_map("a", uid=given))


def generate_name(case):
    case.post(
        case.path("configmaps"),
        {"metadata": {"generateName": "a-"}},
        pick=lambda made: [name(made)[:2], len(name(made)), made["metadata"]["generateName"]],
    )
    case.post(case.path("configmaps"), {"metadata": {"generateName": "a" * 80}}, pick=lambda made: len(name(made)))
    case.post(case.path("configmaps"), {"metadata": {}})


def bad_names_and_labels(case):
    for bad in ("Upper", "a_b", "-a", "a" * 254):
        case.post(case.path("configmaps"), config_map(bad))
    case.post(case.path("configmaps"), config_map("a", labels={"bad key": "v"}))
    case.post(case.path("configmaps"), config_map("a", labels={"k": "v" * 64}))
    case.post("/api/v1/namespaces", meta("has.dot"))


def dry_run_stores_nothing(case):
    case.post(case.path("configmaps?dryRun=All"), config_map("a"))
    case.get(case.path("configmaps/a"))
    case.must_create(case.path("configmaps"), config_map("b"))
    case.patch(case.path("configmaps/b?dryRun=All"), {"data": {"a": "2"}})
    case.delete(case.path("configmaps/b?dryRun=All"))
    case.get(case.path("configmaps/b"))


def finalizer_holds_deletion(case):
    path = case.path("configmaps/a")
    case.must_create(case.path("configmaps"), config_map("a", finalizers=["example.com/hold"]))
    case.delete(path)
    case.patch(path, {"metadata": {"finalizers": ["example.com/hold", "example.com/new"]}})
    case.patch(path, {"data": {"a": "still editable"}})
    case.patch(path, {"metadata": {"finalizers": None}}, pick=name)
    case.get(path)


def delete_preconditions(case):
    made = case.must_create(case.path("configmaps"), config_map("a"))
    case.delete(
        case.path("configmaps/a"), {"preconditions": {"uid": "11111111-1111-1111-1111-111111111111"}}, pick=nothing
    )
    case.delete(case.path("configmaps/a"), {"preconditions": {"uid": made["metadata"]["uid"]}})


def propagation_policy_adds_finalizers(case):
    for policy in ("Foreground", "Orphan", "Background"):
        case.must_create(case.path("configmaps"), config_map(policy.lower()))
        case.delete(case.path(f"configmaps/{policy.lower()}"), {"propagationPolicy": policy})


def delete_collection(case):
    for each, tier in (("a", "x"), ("b", "y"), ("c", "x")):
        case.must_create(case.path("configmaps"), config_map(each, labels={"tier": tier}))
    case.delete(case.path("configmaps?labelSelector=tier%3Dx"), pick=names)
    case.get(case.path("configmaps"), pick=names)


def generation_follows_spec_and_status_is_apart(case):
    path = case.path("deployments/d", "apps/v1")
    seen = lambda d: [d["metadata"]["generation"], d["spec"]["replicas"], d["status"]]
    case.post(case.path("deployments", "apps/v1"), workload("Deployment", "d") | {"status": {"replicas": 9}}, pick=seen)
    case.patch(path, {"metadata": {"labels": {"a": "b"}}}, pick=seen)
    case.patch(path, {"spec": {"replicas": 3}, "status": {"replicas": 7}}, pick=seen)
    case.patch(f"{path}/status", {"spec": {"replicas": 5}, "status": {"replicas": 2}}, pick=seen)


def scale_subresource(case):
    case.must_create(case.path("deployments", "apps/v1"), workload("Deployment", "d"))
    path = case.path("deployments/d/scale", "apps/v1")
    scale = case.get(path)
    case.put(path, scale | {"spec": {"replicas": 4}})
    case.patch(path, {"spec": {"replicas": -1}})


def namespace_must_exist_and_be_active(case):
    case.post(f"/api/v1/namespaces/{case.id}-none/configmaps", config_map("a"))
    case.get(f"/api/v1/namespaces/{case.id}")
    case.delete(f"/api/v1/namespaces/{case.id}")
    case.wait(lambda: case.post(case.path("configmaps"), {"metadata": {"generateName": "a-"}}) and case.code == 403)
    case.post(case.path("configmaps"), config_map("a"))
    case.delete("/api/v1/namespaces/default")


def unknown_fields(case):
    odd = config_map("a") | {"nonsense": 1}
    case.post(case.path("configmaps?fieldValidation=Strict"), odd)
    case.post(case.path("configmaps?dryRun=All&fieldValidation=Ignore"), odd)
    case.post(case.path("configmaps"), odd)


def unreadable_bodies(case):
    case.post(case.path("configmaps"), '{"metadata": ')
    case.post(case.path("configmaps"), config_map("a", {"number": 1}))
    case.post(case.path("configmaps"), "a=b", headers={"Content-Type": "text/plain"})
    case.post(case.path("configmaps"), config_map("a", {"big": "x" * 1_100_000}))


def yaml_body(case):
    case.post(
        case.path("configmaps"),
        "apiVersion: v1\r\nkind: ConfigMap\r\nmetadata:\r\n  name: a\r\ndata:\r\n  k: é\r\n",
        headers={"Content-Type": "application/yaml"},
    )


def empty_and_null_fields_vanish(case):
    case.post(
        case.path("configmaps"),
        {"metadata": {"name": "a", "labels": {}, "annotations": None, "finalizers": []}, "data": {}},
    )
    case.post(
        case.path("pods"),
        pod("p", hostNetwork=False, nodeName="", volumes=[], automountServiceAccountToken=False),
        pick=spec,
    )


def secrets_and_immutable_data(case):
    case.post(
        case.path("secrets"),
        meta("s") | {"stringData": {"a": "plain"}, "data": {"a": "b2xk", "b": "Yg=="}, "immutable": True},
    )
    case.patch(case.path("secrets/s"), {"stringData": {"a": "other"}})
    case.post(case.path("secrets"), meta("t") | {"data": {"a": "not base64!"}})


def unknown_routes(case):
    case.get(case.path("gadgets"))
    case.request("POST", case.path("configmaps/a"), config_map("a"))


def discovery(case):
    wanted = {
        "pods",
        "pods/binding",
        "pods/status",
        "pods/eviction",
        "nodes",
        "nodes/status",
        "namespaces",
        "events",
        "limitranges",
    }
    row = lambda r: (
        {key: r.get(key) for key in ("name", "kind", "namespaced", "shortNames", "categories")}
        | {"verbs": sorted(r["verbs"])}
    )
    case.get("/api", pick=lambda answer: answer["versions"])
    case.get(
        "/api/v1",
        pick=lambda answer: [
            row(r) for r in sorted(answer["resources"], key=lambda r: r["name"]) if r["name"] in wanted
        ],
    )
    case.get("/apis/apps")
    case.get("/version", pick=lambda answer: [answer["major"], answer["minor"]])
    for probe in ("/healthz", "/livez", "/readyz"):
        case.get(probe)
