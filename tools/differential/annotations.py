"""The annotations and labels that mean something to the API server, with values for them."""

from random import Random

from .fields import Json

AVERAGE = '[{"type":"Pods","pods":{"metricName":"hits","targetAverageValue":"10"}}]'
OBJECT = '[{"type":"Object","object":{"target":{"kind":"Service","name":"web"},"metricName":"hits","targetValue":"5"}}]'
EXTERNAL = '[{"type":"External","external":{"metricName":"queue","metricSelector":{},"targetAverageValue":"2"}}]'
MEMORY = '[{"type":"Resource","resource":{"name":"memory","targetAverageUtilization":50}}]'
READING = '[{"type":"Resource","resource":{"name":"cpu","currentAverageUtilization":5}}]'
RULES = '{"ScaleUp":{"SelectPolicy":"Min","Policies":[{"Type":"Pods","Value":2,"PeriodSeconds":30}]}}'
PROFILES = ["runtime/default", "unconfined", "localhost/strict"]

OF_PODS = {
    "container.apparmor.security.beta.kubernetes.io/main": PROFILES,
    "container.seccomp.security.alpha.kubernetes.io/main": PROFILES,
    "container.seccomp.security.alpha.kubernetes.io/absent": PROFILES,
    "controller.kubernetes.io/pod-deletion-cost": ["5", "+5"],
    "kubernetes.io/config.mirror": ["hash"],
    "scheduler.alpha.kubernetes.io/critical-pod": [""],
    "scheduler.alpha.kubernetes.io/tolerations": ['[{"key":"a"}]', '[{"operator":"Equal"}]', "{"],
    "seccomp.security.alpha.kubernetes.io/pod": PROFILES,
    "security.alpha.kubernetes.io/sysctls": ["kernel.shm_rmid_forced=1"],
}
OF_VOLUMES = {"volume.beta.kubernetes.io/storage-class": ["fast"], "volume.beta.kubernetes.io/mount-options": ["ro"]}
BY_KIND = {
    "DaemonSet": {"deprecated.daemonset.template.generation": ["3", "-1", "three"]},
    "HorizontalPodAutoscaler": {
        "autoscaling.alpha.kubernetes.io/behavior": [RULES, '{"scaleDown":{"stabilizationWindowSeconds":9}}', "{}"],
        "autoscaling.alpha.kubernetes.io/conditions": ['[{"type":"AbleToScale","status":"True"}]'],
        "autoscaling.alpha.kubernetes.io/current-metrics": [READING, "[]"],
        "autoscaling.alpha.kubernetes.io/metrics": [AVERAGE, OBJECT, EXTERNAL, MEMORY],
    },
    "Ingress": {"kubernetes.io/ingress.class": ["web", "main"]},
    "Node": {
        "scheduler.alpha.kubernetes.io/preferAvoidPods": ["{}", '{"preferAvoidPods":[{"podSignature":{}}]}', "{"],
        "scheduler.alpha.kubernetes.io/taints": ['[{"key":"a","effect":"NoSchedule"}]', '[{"key":"a"}]', "{"],
    },
    "PersistentVolume": OF_VOLUMES,
    "PersistentVolumeClaim": OF_VOLUMES,
    "Pod": OF_PODS,
    "Secret": {"kubernetes.io/service-account.name": ["default"]},
    "Service": {
        "service.beta.kubernetes.io/load-balancer-source-ranges": ["10.20.0.0/16, 10.30.0.0/16", " "],
        "service.kubernetes.io/topology-aware-hints": ["auto", "disabled"],
        "service.kubernetes.io/topology-mode": ["auto"],
    },
    "ServiceAccount": {"kubernetes.io/enforce-mountable-secrets": ["true", "false"]},
}
LABELS = {
    "EndpointSlice": {"endpointslice.kubernetes.io/managed-by": ["endpointslice-controller.k8s.io"]},
    "Endpoints": {"endpoints.kubernetes.io/managed-by": ["endpoint-controller"]},
}


def annotate(random: Random, body: Json, kind: str) -> None:
    """Adds one such annotation or label to the object, or to its pod template."""
    template = body
    for name in ("spec", "jobTemplate", "spec", "template"):
        template = template.get(name) or template
    if "containers" in (template.get("spec") or {}) and (kind not in BY_KIND or random.random() < 0.5):
        _add(random, template, "annotations", OF_PODS)
    elif kind in BY_KIND:
        _add(random, body, "annotations", BY_KIND[kind])
    elif kind in LABELS:
        _add(random, body, "labels", LABELS[kind])


def _add(random: Random, holder: Json, field: str, choices: dict[str, list[str]]) -> None:
    key = random.choice(sorted(choices))
    holder.setdefault("metadata", {}).setdefault(field, {})[key] = random.choice(choices[key])
