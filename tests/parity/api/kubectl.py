"""Real kubectl. Its `create` commands send protobuf, and `apply` and `explain` read OpenAPI."""

from harness import container, meta, owner, pod, workload


def apply_twice_then_change(case):
    first = workload("Deployment", "web", {"containers": [container("a"), container("b")]})
    case.kubectl("apply", "-f", "-", stdin=first)
    case.kubectl("apply", "-f", "-", stdin=first)
    second = workload("Deployment", "web", {"containers": [container("b", image="x:2")]}, replicas=2)
    case.kubectl("diff", "-f", "-", stdin=second, keep=r"^[-+] +(replicas|- image)")
    case.kubectl("apply", "-f", "-", stdin=second)
    case.kubectl("get", "deploy", "-o", "wide")
    case.kubectl("delete", "-f", "-", stdin=second)


def apply_refuses_a_misspelt_field(case):
    case.kubectl("apply", "-f", "-", stdin=pod("p", nodeSelecter={"a": "b"}))
    case.kubectl("get", "pods")


def create_commands(case):
    case.kubectl("create", "configmap", "c", "--from-literal=a=1")
    case.kubectl("create", "secret", "generic", "s", "--from-literal=a=1")
    case.kubectl("create", "serviceaccount", "robot")
    case.kubectl("create", "deployment", "web", "--image=nginx", "--port=80", "--replicas=0")
    case.get(case.path("deployments/web", "apps/v1"))
    case.kubectl("run", "p", "--image=nginx", "--restart=Never")
    case.kubectl("get", "cm,secret,po,deploy")


def edit_commands(case):
    case.kubectl("create", "deployment", "web", "--image=nginx")
    case.kubectl("scale", "deploy/web", "--replicas=3")
    case.kubectl("set", "image", "deploy/web", "nginx=nginx:2")
    case.kubectl("label", "deploy/web", "a=b")
    case.kubectl("annotate", "deploy/web", "a=b")
    case.kubectl("get", "deploy", "--show-labels", "-l", "a=b", "-o", "wide")


def node_commands(case):
    case.must_create(
        "/api/v1/nodes",
        meta(case.id, labels={"node-role.kubernetes.io/master": ""})
        | {
            "status": {
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.9"}],
                "capacity": {"cpu": "4", "memory": "8Gi", "pods": "110"},
                "nodeInfo": {"kubeletVersion": "v1.34.3", "osImage": "Debian"},
            }
        },
    )
    case.kubectl("taint", "nodes", case.id, "app=myapp:NoExecute")
    case.kubectl("label", "node", case.id, "size=Large")
    case.kubectl("cordon", case.id)
    case.kubectl("get", "node", case.id, "-o", "wide")
    case.must_create(case.path("pods"), pod("p", requests={"cpu": "1"}, nodeName=case.id))
    case.kubectl("describe", "node", case.id, keep=r"Taints|Unschedulable|cpu|Non-terminated")
    case.kubectl("taint", "nodes", case.id, "app=myapp:NoExecute-")
    case.kubectl("get", "node", case.id, "-o", "go-template={{.metadata.labels.size}} {{len .spec.taints}}")


def describe_shows_events(case):
    made = case.must_create(case.path("pods"), pod("p"))
    case.must_create(
        case.path("events"),
        meta("e")
        | {
            "involvedObject": owner(made, namespace=case.id),
            "reason": "Noticed",
            "message": "hello",
            "type": "Normal",
            "source": {"component": "parity"},
        },
    )
    case.kubectl("describe", "pod", "p", keep=r"^(Status|QoS|Priority|Tolerations)|Noticed")


def explain_and_api_resources(case):
    case.kubectl("explain", "pod.spec.nodeName", keep=r"^(KIND|VERSION|FIELD)")
    case.kubectl("api-resources", keep=r"^(pods|nodes|deployments|leases) ")
