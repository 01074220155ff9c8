"""The admission plugins that are off by default. `.ci/parity` has the flag that both servers need."""

from harness import config_map, container, meta, name, names, owner, pod

RBAC = "rbac.authorization.k8s.io/v1"


def _grant(k, *rules):
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": f"r{len(k.steps)}"}
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": [verb]} for verb, resource in rules]
    k.make(k.path("roles", RBAC), meta(role["name"]) | {"rules": rules})
    subjects = [{"kind": "User", "name": "operator"}]
    k.make(k.path("rolebindings", RBAC), meta(role["name"]) | {"roleRef": role, "subjects": subjects})
    k.wait_for_caches()


def _annotate(k, key, value):
    k.edit(f"/api/v1/namespaces/{k.id}", {"metadata": {"annotations": {f"scheduler.alpha.kubernetes.io/{key}": value}}})
    k.wait_for_caches()


def owner_references_need_permission(k):
    path, how = k.path("configmaps"), {"headers": {"Impersonate-User": "operator"}, "pick": name}
    parent = k.make(k.path("secrets"), meta("parent"))
    plain, blocking = [owner(parent)], [owner(parent, blockOwnerDeletion=True)]
    owned_by = lambda owners: {"metadata": {"ownerReferences": owners}}
    _grant(k, ("create", "configmaps"), ("patch", "configmaps"))
    k.post(path, config_map("a", ownerReferences=plain), **how)
    k.post(path, config_map("b", ownerReferences=blocking), **how)
    k.post(path, config_map("b", ownerReferences=[blocking[0] | {"kind": "Unknown"}]), **how)
    k.post(path, config_map("c", ownerReferences=[blocking[0] | {"kind": "Unknown"}]), pick=name)
    k.patch(f"{path}/a", {"data": {"b": "2"}}, **how)
    k.patch(f"{path}/a", owned_by(None), **how)
    k.make(path, config_map("d", ownerReferences=blocking))
    _grant(k, ("delete", "configmaps"))
    k.patch(f"{path}/a", owned_by(blocking), **how)
    k.patch(f"{path}/d", owned_by([blocking[0] | {"controller": True}]), **how)
    _grant(k, ("update", "secrets/finalizers"))
    k.patch(f"{path}/a", owned_by(blocking), **how)


def images_are_always_pulled(k):
    policies = lambda seen: [
        each["imagePullPolicy"] for each in seen["spec"]["initContainers"] + seen["spec"]["containers"]
    ]
    k.post(k.path("pods"), pod("p", initContainers=[container("first", imagePullPolicy="Never")]), pick=policies)


def external_ips_are_denied(k):
    k.post(k.path("services"), meta("s") | {"spec": {"ports": [{"port": 80}], "externalIPs": ["192.0.2.1"]}}, pick=name)
    k.post(k.path("services"), meta("s") | {"spec": {"ports": [{"port": 80}]}}, pick=name)
    k.patch(k.path("services/s"), {"spec": {"externalIPs": ["192.0.2.1"]}}, pick=name)


def hard_anti_affinity_is_only_between_nodes(k):
    for index, key in enumerate(["kubernetes.io/hostname", "topology.kubernetes.io/zone"]):
        terms = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key}]}
        k.post(k.path("pods"), pod(f"p{index}", affinity={"podAntiAffinity": terms}), pick=name)


def tolerations_are_added_and_restricted(k):
    seen = lambda made: made["spec"]["tolerations"]
    gpu = container(resources={"limits": {"example.com/gpu": 1}})
    k.post(k.path("pods"), pod("a", containers=[gpu]), pick=seen)
    k.post(k.path("pods"), pod("b", requests={"cpu": "1"}), pick=seen)
    _annotate(k, "defaultTolerations", '[{"key": "team", "operator": "Equal", "value": "a", "effect": "NoSchedule"}]')
    k.post(k.path("pods"), pod("c"), pick=seen)
    k.post(k.path("pods"), pod("d", tolerations=[{"key": "team", "operator": "Exists"}]), pick=seen)
    _annotate(
        k,
        "tolerationsWhitelist",
        '[{"operator": "Exists", "effect": "NoExecute"}, {"key": "team", "operator": "Exists"}]',
    )
    k.post(k.path("pods"), pod("e"), pick=seen)
    k.post(k.path("pods"), pod("f", tolerations=[{"key": "other", "operator": "Exists"}]), pick=seen)


def namespace_adds_to_the_node_selector(k):
    seen = lambda made: made["spec"].get("nodeSelector")
    _annotate(k, "node-selector", "disk=ssd, team=a")
    k.post(k.path("pods"), pod("a", nodeSelector={"zone": "b", "team": "a"}), pick=seen)
    k.post(k.path("pods"), pod("b", nodeSelector={"team": "b"}), pick=seen)
    _annotate(k, "node-selector", "disk")
    k.post(k.path("pods"), pod("c"), pick=seen)


def missing_namespace_is_made(k):
    path = f"/api/v1/namespaces/{k.id}-new/configmaps"
    k.post(f"{path}?dryRun=All", config_map("a"), pick=name)
    k.post(path, config_map("a"), pick=name)
    k.get(path, pick=names)
