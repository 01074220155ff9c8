"""Real kubectl. Its `create` commands send protobuf, and `apply` and `explain` read OpenAPI."""

from harness import container, meta, owner, pod, workload


def apply_twice_then_change(k):
    first = workload("Deployment", "web", {"containers": [container("a"), container("b")]})
    k.kubectl("apply", "-f", "-", stdin=first)
    k.kubectl("apply", "-f", "-", stdin=first)
    second = workload("Deployment", "web", {"containers": [container("b", image="x:2")]}, replicas=2)
    k.kubectl("diff", "-f", "-", stdin=second, keep=r"^[-+] +(replicas|- image)")
    k.kubectl("apply", "-f", "-", stdin=second)
    k.kubectl("get", "deploy", "-o", "wide")
    k.kubectl("delete", "-f", "-", stdin=second)


def apply_refuses_a_misspelt_field(k):
    k.kubectl("apply", "-f", "-", stdin=pod("p", nodeSelecter={"a": "b"}))
    k.kubectl("get", "pods")


def create_commands(k):
    k.kubectl("create", "configmap", "c", "--from-literal=a=1")
    k.kubectl("create", "secret", "generic", "s", "--from-literal=a=1")
    k.kubectl("create", "serviceaccount", "robot")
    k.kubectl("create", "deployment", "web", "--image=nginx", "--port=80", "--replicas=0")
    k.get(k.path("deployments/web", "apps/v1"))
    k.kubectl("run", "p", "--image=nginx", "--restart=Never")
    k.kubectl("get", "cm,secret,po,deploy")


def edit_commands(k):
    k.kubectl("create", "deployment", "web", "--image=nginx")
    k.kubectl("scale", "deploy/web", "--replicas=3")
    k.kubectl("set", "image", "deploy/web", "nginx=nginx:2")
    k.kubectl("label", "deploy/web", "a=b")
    k.kubectl("annotate", "deploy/web", "a=b")
    k.kubectl("get", "deploy", "--show-labels", "-l", "a=b", "-o", "wide")


def node_commands(k):
    k.make(
        "/api/v1/nodes",
        meta(k.id, labels={"node-role.kubernetes.io/master": ""})
        | {
            "status": {
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.9"}],
                "capacity": {"cpu": "4", "memory": "8Gi", "pods": "110"},
                "nodeInfo": {"kubeletVersion": "v1.34.3", "osImage": "Debian"},
            }
        },
    )
    k.kubectl("taint", "nodes", k.id, "app=myapp:NoExecute")
    k.kubectl("label", "node", k.id, "size=Large")
    k.kubectl("cordon", k.id)
    k.kubectl("get", "node", k.id, "-o", "wide")
    k.make(k.path("pods"), pod("p", requests={"cpu": "1"}, nodeName=k.id))
    k.kubectl("describe", "node", k.id, keep=r"Taints|Unschedulable|cpu|Non-terminated")
    k.kubectl("taint", "nodes", k.id, "app=myapp:NoExecute-")
    k.kubectl("get", "node", k.id, "-o", "go-template={{.metadata.labels.size}} {{len .spec.taints}}")


def describe_shows_events(k):
    made = k.make(k.path("pods"), pod("p"))
    k.make(
        k.path("events"),
        meta("e")
        | {
            "involvedObject": owner(made, namespace=k.id),
            "reason": "Noticed",
            "message": "hello",
            "type": "Normal",
            "source": {"component": "parity"},
        },
    )
    k.kubectl("describe", "pod", "p", keep=r"^(Status|QoS|Priority|Tolerations)|Noticed")


def explain_and_api_resources(k):
    k.kubectl("explain", "pod.spec.nodeName", keep=r"^(KIND|VERSION|FIELD)")
    k.kubectl("api-resources", keep=r"^(pods|nodes|deployments|leases) ")
