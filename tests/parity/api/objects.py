"""Create, read, update and delete, as every kind has them."""

from harness import config_map, meta, name, names, nothing, pod, spec, version, workload


def create_get_update_delete(k):
    path = k.path("configmaps")
    made = k.post(path, config_map("a", labels={"x": "y"}))
    k.get(f"{path}/a")
    k.put(f"{path}/a", made | {"data": {"b": "2"}})
    k.delete(f"{path}/a")
    k.get(f"{path}/a")
    k.delete(f"{path}/a")


def create_twice(k):
    k.make(k.path("configmaps"), config_map("a"))
    k.post(k.path("configmaps"), config_map("a"))


def stale_update_conflicts(k):
    made = k.make(k.path("configmaps"), config_map("a"))
    k.edit(k.path("configmaps/a"), {"data": {"a": "2"}})
    k.put(k.path("configmaps/a"), made | {"data": {"a": "3"}})
    k.patch(k.path("configmaps/a"), {"metadata": {"resourceVersion": version(made)}, "data": {"a": "4"}})
    k.put(k.path("configmaps/a"), config_map("a", {"a": "unconditional"}))


def update_that_changes_nothing_keeps_the_version(k):
    made = k.make(k.path("configmaps"), config_map("a"))
    k.see("put", version(k.put(k.path("configmaps/a"), made)) == version(made))
    k.see("patch", version(k.patch(k.path("configmaps/a"), {"data": {"a": "1"}})) == version(made))


def update_of_a_missing_object(k):
    k.put(k.path("configmaps/a"), config_map("a"))
    k.patch(k.path("configmaps/a"), {"data": {"a": "1"}})


def body_disagrees_with_the_url(k):
    k.make(k.path("configmaps"), config_map("a"))
    k.put(k.path("configmaps/a"), config_map("b"))
    k.post(k.path("configmaps"), config_map("c", namespace="default"))
    k.post(k.path("configmaps"), pod("d"))


def server_owns_uid_and_timestamps(k):
    given = "11111111-1111-1111-1111-111111111111"
    made = k.make(k.path("configmaps"), config_map("a", uid=given, creationTimestamp="2001-01-01T00:00:00Z"))
    k.see("own", [made["metadata"]["uid"] != given, made["metadata"]["creationTimestamp"] > "2002"])
    k.put(k.path("configmaps/a"), config_map("a", uid=given))


def generate_name(k):
    k.post(
        k.path("configmaps"),
        {"metadata": {"generateName": "a-"}},
        pick=lambda made: [name(made)[:2], len(name(made)), made["metadata"]["generateName"]],
    )
    k.post(k.path("configmaps"), {"metadata": {"generateName": "a" * 80}}, pick=lambda made: len(name(made)))
    k.post(k.path("configmaps"), {"metadata": {}})


def bad_names_and_labels(k):
    for bad in ("Upper", "a_b", "-a", "a" * 254):
        k.post(k.path("configmaps"), config_map(bad))
    k.post(k.path("configmaps"), config_map("a", labels={"bad key": "v"}))
    k.post(k.path("configmaps"), config_map("a", labels={"k": "v" * 64}))
    k.post("/api/v1/namespaces", meta("has.dot"))


def dry_run_stores_nothing(k):
    k.post(k.path("configmaps?dryRun=All"), config_map("a"))
    k.get(k.path("configmaps/a"))
    k.make(k.path("configmaps"), config_map("b"))
    k.patch(k.path("configmaps/b?dryRun=All"), {"data": {"a": "2"}})
    k.delete(k.path("configmaps/b?dryRun=All"))
    k.get(k.path("configmaps/b"))


def finalizer_holds_deletion(k):
    path = k.path("configmaps/a")
    k.make(k.path("configmaps"), config_map("a", finalizers=["example.com/hold"]))
    k.delete(path)
    k.patch(path, {"metadata": {"finalizers": ["example.com/hold", "example.com/new"]}})
    k.patch(path, {"data": {"a": "still editable"}})
    k.patch(path, {"metadata": {"finalizers": None}}, pick=name)
    k.get(path)


def delete_preconditions(k):
    made = k.make(k.path("configmaps"), config_map("a"))
    k.delete(k.path("configmaps/a"), {"preconditions": {"uid": "11111111-1111-1111-1111-111111111111"}}, pick=nothing)
    k.delete(k.path("configmaps/a"), {"preconditions": {"uid": made["metadata"]["uid"]}})


def propagation_policy_adds_finalizers(k):
    for policy in ("Foreground", "Orphan", "Background"):
        k.make(k.path("configmaps"), config_map(policy.lower()))
        k.delete(k.path(f"configmaps/{policy.lower()}"), {"propagationPolicy": policy})


def delete_collection(k):
    for each, tier in (("a", "x"), ("b", "y"), ("c", "x")):
        k.make(k.path("configmaps"), config_map(each, labels={"tier": tier}))
    k.delete(k.path("configmaps?labelSelector=tier%3Dx"), pick=names)
    k.get(k.path("configmaps"), pick=names)


def generation_follows_spec_and_status_is_apart(k):
    path = k.path("deployments/d", "apps/v1")
    seen = lambda d: [d["metadata"]["generation"], d["spec"]["replicas"], d["status"]]
    k.post(k.path("deployments", "apps/v1"), workload("Deployment", "d") | {"status": {"replicas": 9}}, pick=seen)
    k.patch(path, {"metadata": {"labels": {"a": "b"}}}, pick=seen)
    k.patch(path, {"spec": {"replicas": 3}, "status": {"replicas": 7}}, pick=seen)
    k.patch(f"{path}/status", {"spec": {"replicas": 5}, "status": {"replicas": 2}}, pick=seen)


def scale_subresource(k):
    k.make(k.path("deployments", "apps/v1"), workload("Deployment", "d"))
    path = k.path("deployments/d/scale", "apps/v1")
    scale = k.get(path)
    k.put(path, scale | {"spec": {"replicas": 4}})
    k.patch(path, {"spec": {"replicas": -1}})


def namespace_must_exist_and_be_active(k):
    k.post(f"/api/v1/namespaces/{k.id}-none/configmaps", config_map("a"))
    k.get(f"/api/v1/namespaces/{k.id}")
    k.delete(f"/api/v1/namespaces/{k.id}")
    k.wait(lambda: k.post(k.path("configmaps"), {"metadata": {"generateName": "a-"}}) and k.code == 403)
    k.post(k.path("configmaps"), config_map("a"))
    k.delete("/api/v1/namespaces/default")


def unknown_fields(k):
    odd = config_map("a") | {"nonsense": 1}
    k.post(k.path("configmaps?fieldValidation=Strict"), odd)
    k.post(k.path("configmaps?dryRun=All&fieldValidation=Ignore"), odd)
    k.post(k.path("configmaps"), odd)


def unreadable_bodies(k):
    k.post(k.path("configmaps"), '{"metadata": ')
    k.post(k.path("configmaps"), config_map("a", {"number": 1}))
    k.post(k.path("configmaps"), "a=b", headers={"Content-Type": "text/plain"})
    k.post(k.path("configmaps"), config_map("a", {"big": "x" * 1_100_000}))


def yaml_body(k):
    k.post(
        k.path("configmaps"),
        "apiVersion: v1\r\nkind: ConfigMap\r\nmetadata:\r\n  name: a\r\ndata:\r\n  k: é\r\n",
        headers={"Content-Type": "application/yaml"},
    )


def empty_and_null_fields_vanish(k):
    k.post(
        k.path("configmaps"),
        {"metadata": {"name": "a", "labels": {}, "annotations": None, "finalizers": []}, "data": {}},
    )
    k.post(
        k.path("pods"),
        pod("p", hostNetwork=False, nodeName="", volumes=[], automountServiceAccountToken=False),
        pick=spec,
    )


def secrets_and_immutable_data(k):
    k.post(
        k.path("secrets"),
        meta("s") | {"stringData": {"a": "plain"}, "data": {"a": "b2xk", "b": "Yg=="}, "immutable": True},
    )
    k.patch(k.path("secrets/s"), {"stringData": {"a": "other"}})
    k.post(k.path("secrets"), meta("t") | {"data": {"a": "not base64!"}})


def unknown_routes(k):
    k.get(k.path("gadgets"))
    k.request("POST", k.path("configmaps/a"), config_map("a"))


def discovery(k):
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
    k.get("/api", pick=lambda answer: answer["versions"])
    k.get(
        "/api/v1",
        pick=lambda answer: [
            row(r) for r in sorted(answer["resources"], key=lambda r: r["name"]) if r["name"] in wanted
        ],
    )
    k.get("/apis/apps")
    k.get("/version", pick=lambda answer: [answer["major"], answer["minor"]])
    for probe in ("/healthz", "/livez", "/readyz"):
        k.get(probe)
