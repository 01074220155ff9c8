"""Rows for authentication, authorization, admission and quotas."""

from tools.robustness.connection import Json

from .cluster import Cluster, expect, row, status_code
from .objects import CONFIG_MAPS, collection_of, config_map, namespace, new, nodes_for, path_of, pod, quota

RBAC = "rbac.authorization.k8s.io/v1"
ADMISSION = "admissionregistration.k8s.io/v1"


def binding(user: str, role: str, namespace: str = "default") -> Json:
    kind = "RoleBinding" if namespace else "ClusterRoleBinding"
    subjects = [{"kind": "User", "name": user}]
    return new(RBAC, kind, user, namespace, roleRef={"kind": "ClusterRole", "name": role}, subjects=subjects)


@row("A RoleBinding among N, and its first use", 400)
def role_bindings(cluster: Cluster, size: int) -> None:
    def bind(number: int) -> None:
        granted = binding(f"new{number}", "view")
        cluster.api.call("POST", collection_of(granted), granted, {"Impersonate-User": "operator"})
        cluster.api.call("GET", CONFIG_MAPS, None, {"Impersonate-User": f"new{number}"})

    cluster.up()
    cluster.load([binding("operator", "cluster-admin", "")], (binding(f"old{n}", "view") for n in range(size)))
    cluster.repeat(30, bind)


@row("A request allowed and one refused, among N bindings of each scope", 400)
def authorization(cluster: Cluster, size: int) -> None:
    def read_as(user: str) -> int:
        return status_code(lambda: cluster.api.call("GET", CONFIG_MAPS, None, {"Impersonate-User": user}))

    cluster.up()
    cluster.load(binding(f"u{n}{scope}", "view", scope) for n in range(size) for scope in ("default", ""))
    cluster.repeat(100, lambda number: expect("the codes", [read_as(f"u{number}default"), read_as("x")], [200, 403]))


@row("A ClusterRole among N", 100)
def cluster_roles(cluster: Cluster, size: int) -> None:
    def role(name: str) -> Json:
        return new(RBAC, "ClusterRole", name, "", rules=[{"apiGroups": [""], "resources": [name], "verbs": ["get"]}])

    def grant(number: int) -> None:
        cluster.create(role(f"new{number}"))
        attributes = {"resource": f"new{number}", "verb": "get"}
        review = {"spec": {"user": f"u{number}", "resourceAttributes": attributes}}
        answer = cluster.api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        expect("allowed", answer["status"]["allowed"], True)

    cluster.up()
    cluster.load((role(f"old{n}") for n in range(size)), (binding(f"u{n}", f"new{n}", "") for n in range(60)))
    cluster.repeat(20, grant)


@row("A service account with a token Secret and a token, among N", 200)
def tokens(cluster: Cluster, size: int) -> None:
    def account(name: str) -> list[Json]:
        metadata = {"annotations": {"kubernetes.io/service-account.name": name}}
        secret = new("v1", "Secret", name, metadata=metadata, type="kubernetes.io/service-account-token")
        return [new("v1", "ServiceAccount", name), secret]

    def issue(number: int) -> None:
        created, _ = map(cluster.create, account(f"new{number}"))
        token = cluster.api.call("POST", f"{path_of(created)}/token", {"spec": {}})["status"]["token"]
        review = cluster.api.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})
        expect("authenticated", review["status"].get("authenticated"), True)

    cluster.up()
    cluster.load(*(account(f"old{n}") for n in range(size)))
    issued = cluster.repeat(20, issue)
    filled = cluster.count("/api/v1/namespaces/default/secrets", lambda secret: "token" in secret.get("data", {}))
    expect("Secrets with a token", filled, size + issued)


def rule(resource: str) -> Json:
    return {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}


def validating_policy(name: str, resource: str) -> list[Json]:
    """Returns a policy that refuses an object of its own name, and its binding."""
    validations = [{"expression": f"object.metadata.name != '{name}'"}]
    spec = {"matchConstraints": {"resourceRules": [rule(resource)]}, "validations": validations}
    bound = {"policyName": name, "validationActions": ["Deny"]}
    return [
        new(ADMISSION, "ValidatingAdmissionPolicy", name, "", spec=spec),
        new(ADMISSION, "ValidatingAdmissionPolicyBinding", name, "", spec=bound),
    ]


@row("A write among N validating policies for other kinds", 30)
def validating_policies(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    cluster.load(validating_policy("bad", "configmaps"), *(validating_policy(f"p{n}", "pods") for n in range(size)))
    expect("the code", status_code(lambda: cluster.create(config_map("bad"))), 422)
    cluster.repeat(150, lambda number: cluster.create(config_map(f"c{number}")))


@row("A policy's check of a write that N policies match", 30)
def matching_policies(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    cluster.load(*(validating_policy(f"p{n}", "configmaps") for n in range(size)))
    expect("the code", status_code(lambda: cluster.create(config_map(f"p{size - 1}"))), 422)
    cluster.repeat(50, lambda number: cluster.create(config_map(f"c{number}")), each=size)


@row("A validating policy among N, and its first use", 30)
def new_policy(cluster: Cluster, size: int) -> None:
    def enforce(number: int) -> None:
        for each in validating_policy(f"new{number}", "configmaps"):
            cluster.create(each)
        expect("the code", status_code(lambda: cluster.create(config_map(f"new{number}"))), 422)

    cluster.up()
    cluster.load(*(validating_policy(f"old{n}", "pods") for n in range(size)))
    cluster.repeat(8, enforce)


@row("A write among N mutating policies for other kinds", 30)
def mutating_policies(cluster: Cluster, size: int) -> None:
    def policy(name: str, resource: str) -> list[Json]:
        expression = "Object{metadata: Object.metadata{labels: {'seen': 'true'}}}"
        mutations = [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}}]
        constraints = {"resourceRules": [rule(resource)]}
        spec = {"matchConstraints": constraints, "mutations": mutations, "reinvocationPolicy": "Never"}
        return [
            new(ADMISSION, "MutatingAdmissionPolicy", name, "", spec=spec),
            new(ADMISSION, "MutatingAdmissionPolicyBinding", name, "", spec={"policyName": name}),
        ]

    cluster.up("--api-only", "--kubernetes-version=1.36")
    cluster.load(policy("label", "configmaps"), *(policy(f"p{n}", "pods") for n in range(size)))
    created = cluster.repeat(100, lambda number: cluster.create(config_map(f"c{number}")))
    expect("mutated ConfigMaps", cluster.count(f"{CONFIG_MAPS}?labelSelector=seen"), created)


@row("A write among N webhooks of each type for other kinds", 30)
def webhooks(cluster: Cluster, size: int) -> None:
    # Its Service does not exist, so the server calls nothing, and refuses a write that matches.
    hook = {"name": "hook.example.com", "clientConfig": {"service": {"namespace": "default", "name": "none"}}}
    hook |= {"sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": [rule("secrets")]}
    kinds = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
    cluster.up("--api-only")
    cluster.load(new(ADMISSION, kind, f"w{n}", "", webhooks=[hook]) for n in range(size) for kind in kinds)
    expect("the code", status_code(lambda: cluster.create(new("v1", "Secret", "refused"))), 500)
    cluster.repeat(150, lambda number: cluster.create(config_map(f"c{number}")))


@row("A pod under a quota that counts N", 300)
def quota_pods(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size))
    cluster.load([quota("default", pods="100k")], (pod(f"old{n}") for n in range(size)))
    created = cluster.repeat(20, lambda number: cluster.create(pod(f"new{number}")))
    expect("pods counted", cluster.get(quota("default"))["status"]["used"]["pods"], str(size + created))


@row("A pod among N namespaces with a quota and a LimitRange", 100)
def quota_namespaces(cluster: Cluster, size: int) -> None:
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "1m"}}]}
    teams = [f"team{n}" for n in range(size)]
    cluster.up()
    cluster.load(
        *([namespace(team), quota(team, cpu="1"), new("v1", "LimitRange", "l", team, spec=limits)] for team in teams)
    )
    created = cluster.repeat(20, lambda number: cluster.create(pod("web", namespace=teams[number])))
    charged = cluster.count("/api/v1/resourcequotas", lambda each: each["status"]["used"]["cpu"] == "1m")
    expect("quotas charged", charged, created)
