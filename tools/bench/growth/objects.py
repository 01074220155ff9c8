"""The objects that several rows use, their paths, and conditions on them."""

import json
from collections.abc import Iterable

from tools.robustness.connection import Json

PODS = "/api/v1/namespaces/default/pods"
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def new(api_version: str, kind: str, name: str, namespace: str = "default", **fields: Json) -> Json:
    """Returns an object. A cluster-scoped one has an empty namespace. `metadata` adds to its name and namespace."""
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {}) | fields.pop("metadata", {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def collection_of(of: Json) -> str:
    kind = of["kind"].lower()
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}es" if kind.endswith("s") else f"{kind}s"
    root = "/api/v1" if of["apiVersion"] == "v1" else f"/apis/{of['apiVersion']}"
    scope = f"/namespaces/{of['metadata']['namespace']}" if "namespace" in of["metadata"] else ""
    return f"{root}{scope}/{plural}"


def path_of(of: Json) -> str:
    return f"{collection_of(of)}/{of['metadata']['name']}"


def as_list(items: Iterable[Json]) -> str:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(items)})


def nodes_for(pods: int) -> int:
    """Returns how many simulated nodes hold this many pods, with room to spare for a rollout."""
    return 3 + pods // 70


def namespace(name: str) -> Json:
    return new("v1", "Namespace", name, "")


def config_map(name: str, namespace: str = "default", **labels: str) -> Json:
    return new("v1", "ConfigMap", name, namespace, metadata={"labels": labels}, data={"key": "value"})


def containers(image: str = "web:1", **requests: str) -> Json:
    return [{"name": "main", "image": image, "resources": {"requests": requests}}]


def template(app: str, **spec: Json) -> Json:
    return {"metadata": {"labels": {"app": app}}, "spec": {"containers": containers(), **spec}}


def pod(name: str, app: str = "web", namespace: str = "default", **spec: Json) -> Json:
    return new("v1", "Pod", name, namespace, **template(app, **spec))


def workload(kind: str, name: str, **spec: Json) -> Json:
    defaults = {"selector": {"matchLabels": {"app": name}}, "template": template(name)}
    return new("apps/v1", kind, name, spec=defaults | spec)


def job(name: str, **spec: Json) -> Json:
    return new("batch/v1", "Job", name, spec={"template": template(name, restartPolicy="Never"), **spec})


def service(name: str, **spec: Json) -> Json:
    return new("v1", "Service", name, spec={"ports": [{"port": 80}], **spec})


def quota(namespace: str, **hard: str) -> Json:
    return new("v1", "ResourceQuota", "quota", namespace, spec={"hard": hard})


def definition(kind: str, group: str = "example.com", spec: Json = None) -> Json:
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "properties": {"spec": spec or {"type": "string"}}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    fields = {"group": group, "scope": "Namespaced", "names": {"plural": plural, "kind": kind}, "versions": [version]}
    return new("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", "", spec=fields)


def has_condition(of: Json, kind: str) -> bool:
    conditions = of.get("status", {}).get("conditions") or []
    return any(each["type"] == kind and each["status"] == "True" for each in conditions)


def is_ready(of: Json) -> bool:
    return has_condition(of, "Ready")
