"""The load of a chaos run. It keeps asking for more pods than fit, and for more nodes than there are subnets."""

from contextlib import suppress
from random import Random

from ..connection import Json, RequestError
from ..rest import RestClient

PODS = "/api/v1/namespaces/default/pods"
NODES = "/api/v1/nodes"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
# The CPU that each pod requests, and its priority class.
APPS = {"small": ("200m", ""), "large": ("700m", ""), "urgent": ("500m", "urgent")}
SPARE_NODES = 6
FINAL_REPLICAS = 3


def begin(rest: RestClient) -> None:
    rest.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "urgent"}, "value": 10})
    for app, (cpu, priority) in APPS.items():
        container = {"name": app, "image": app, "resources": {"requests": {"cpu": cpu}}}
        pod = {"containers": [container], "priorityClassName": priority}
        template = {"metadata": {"labels": {"app": app}}, "spec": pod}
        spec = {"replicas": 4, "selector": {"matchLabels": {"app": app}}, "template": template}
        rest.call("POST", DEPLOYMENTS, {"metadata": {"name": app}, "spec": spec})


def _delete(rest: RestClient, path: str) -> bool:
    try:
        rest.call("DELETE", path)
    except RequestError as error:
        if error.code != 404:
            raise
        return False
    return True


def step(rest: RestClient, random: Random) -> None:
    draw = random.random()
    if draw < 0.4:
        rest.call("PATCH", f"{DEPLOYMENTS}/{random.choice(list(APPS))}", {"spec": {"replicas": random.randint(1, 10)}})
    elif draw < 0.7:
        with suppress(IndexError):
            _delete(rest, f"{PODS}/{random.choice(rest.call('GET', PODS)['items'])['metadata']['name']}")
    elif not _delete(rest, f"{NODES}/{(name := f'spare{random.randrange(SPARE_NODES)}')}"):
        # Spare nodes have their own zone, so that the rate limit on evictions in the agents' zone is not used up.
        metadata = {"name": name, "labels": {"topology.kubernetes.io/zone": "spare"}}
        rest.call("POST", NODES, {"metadata": metadata, "spec": {"unschedulable": True}})


def end(rest: RestClient) -> None:
    """Scales the load down to what fits in the cluster."""
    for number in range(SPARE_NODES):
        _delete(rest, f"{NODES}/spare{number}")
    for app in APPS:
        rest.call("PATCH", f"{DEPLOYMENTS}/{app}", {"spec": {"replicas": FINAL_REPLICAS}})


def _is_ready(of: Json) -> bool:
    conditions = {each["type"]: each["status"] for each in of["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in of["metadata"]


def differences_from_goal(rest: RestClient, agents: int) -> list[str]:
    """Lists the ways in which the cluster still differs from what `end` asked for."""
    nodes, pods = (rest.call("GET", path)["items"] for path in (NODES, PODS))
    pods = [each for each in pods if each["status"]["phase"] != "Failed" or "deletionTimestamp" in each["metadata"]]
    found = [f"{each['metadata']['name']} is not ready" for each in nodes + pods if not _is_ready(each)]
    found += [f"{each['metadata']['name']} is tainted" for each in nodes if each["spec"].get("taints")]
    found += [f"{each['metadata']['name']} has no subnet" for each in nodes if not each["spec"].get("podCIDR")]
    found += [f"there are {len(nodes)} nodes"] * (len(nodes) != agents)
    counts = {app: sum(each["metadata"]["labels"]["app"] == app for each in pods) for app in APPS}
    return found + [f"{app} has {count} pods" for app, count in counts.items() if count != FINAL_REPLICAS]
