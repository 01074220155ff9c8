"""The admission plugins that are off by default. `.ci/parity` has the flag that both servers need."""

from harness import config_map, container, meta, name, names, owner, pod

RBAC = "rbac.authorization.k8s.io/v1"


def _grant(case, *rules):
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": f"r{len(case.steps)}"}
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": [verb]} for verb, resource in rules]
    case.must_create(case.path("roles", RBAC), meta(role["name"]) | {"rules": rules})
    subjects = [{"kind": "User", "name": "operator"}]
    case.must_create(case.path("rolebindings", RBAC), meta(role["name"]) | {"roleRef": role, "subjects": subjects})
    case.wait_for_caches()


def _annotate(case, key, value):
    case.must_patch(
        f"/api/v1/namespaces/{case.id}", {"metadata": {"annotations": {f"scheduler.alpha.kubernetes.io/{key}": value}}}
    )
    case.wait_for_caches()


def owner_references_need_permission(case):
    path = case.path("configmaps")
    how = {"headers": {"Impersonate-User": "operator"}, "pick": name}
    parent = case.must_create(case.path("secrets"), meta("parent"))
    plain = [owner(parent)]
    blocking = [owner(parent, blockOwnerDeletion=True)]
    owned_by = lambda owners: {"metadata": {"ownerReferences": owners}}
    _grant(case, ("create", "configmaps"), ("patch", "configmaps"))
    case.post(path, config_map("a", ownerReferences=plain), **how)
    case.post(path, config_map("b", ownerReferences=blocking), **how)
    case.post(path, config_map("b", ownerReferences=[blocking[0] | {"kind": "Unknown"}]), **how)
    case.post(path, config_map("c", ownerReferences=[blocking[0] | {"kind": "Unknown"}]), pick=name)
    case.patch(f"{path}/a", {"data": {"b": "2"}}, **how)
    case.patch(f"{path}/a", owned_by(None), **how)
    case.must_create(path, config_map("d", ownerReferences=blocking))
    _grant(case, ("delete", "configmaps"))
    case.patch(f"{path}/a", owned_by(blocking), **how)
    case.patch(f"{path}/d", owned_by([blocking[0] | {"controller": True}]), **how)
    _grant(case, ("update", "secrets/finalizers"))
    case.patch(f"{path}/a", owned_by(blocking), **how)


def images_are_always_pulled(case):
    policies = lambda seen: [
        each["imagePullPolicy"] for each in seen["spec"]["initContainers"] + seen["spec"]["containers"]
    ]
    case.post(case.path("pods"), pod("p", initContainers=[container("first", imagePullPolicy="Never")]), pick=policies)


def external_ips_are_denied(case):
    case.post(
        case.path("services"), meta("s") | {"spec": {"ports": [{"port": 80}], "externalIPs": ["192.0.2.1"]}}, pick=name
    )
    case.post(case.path("services"), meta("s") | {"spec": {"ports": [{"port": 80}]}}, pick=name)
    case.patch(case.path("services/s"), {"spec": {"externalIPs": ["192.0.2.1"]}}, pick=name)


def hard_anti_affinity_is_only_between_nodes(case):
    for index, key in enumerate(["kubernetes.io/hostname", "topology.kubernetes.io/zone"]):
        terms = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key}]}
        case.post(case.path("pods"), pod(f"p{index}", affinity={"podAntiAffinity": terms}), pick=name)


def tolerations_are_added_and_restricted(case):
    seen = lambda made: made["spec"]["tolerations"]
    gpu = container(resources={"limits": {"example.com/gpu": 1}})
    case.post(case.path("pods"), pod("a", containers=[gpu]), pick=seen)
    case.post(case.path("pods"), pod("b", requests={"cpu": "1"}), pick=seen)
    _annotate(
        case, "defaultTolerations", '[{"key": "team", "operator": "Equal", "value": "a", "effect": "NoSchedule"}]'
    )
    case.post(case.path("pods"), pod("c"), pick=seen)
    case.post(case.path("pods"), pod("d", tolerations=[{"key": "team", "operator": "Exists"}]), pick=seen)
    _annotate(
        case,
        "tolerationsWhitelist",
        '[{"operator": "Exists", "effect": "NoExecute"}, {"key": "team", "operator": "Exists"}]',
    )
    case.post(case.path("pods"), pod("e"), pick=seen)
    case.post(case.path("pods"), pod("f", tolerations=[{"key": "other", "operator": "Exists"}]), pick=seen)


def namespace_adds_to_the_node_selector(case):
    seen = lambda made: made["spec"].get("nodeSelector")
    _annotate(case, "node-selector", "disk=ssd, team=a")
    case.post(case.path("pods"), pod("a", nodeSelector={"zone": "b", "team": "a"}), pick=seen)
    case.post(case.path("pods"), pod("b", nodeSelector={"team": "b"}), pick=seen)
    _annotate(case, "node-selector", "disk")
    case.post(case.path("pods"), pod("c"), pick=seen)


def missing_namespace_is_made(case):
    path = f"/api/v1/namespaces/{case.id}-new/configmaps"
    case.post(f"{path}?dryRun=All", config_map("a"), pick=name)
    case.post(path, config_map("a"), pick=name)
    case.get(path, pick=names)
