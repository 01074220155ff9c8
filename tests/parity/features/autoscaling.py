"""Tolerances and scaling from zero. Kubernetes needs --horizontal-pod-autoscaler-sync-period=100ms beside the gates."""

import pathlib
import runpy

from extension_server import extension_server, register

_SHARED = runpy.run_path(str(pathlib.Path(__file__).parents[1] / "platform/autoscaling.py"))


def autoscalers_have_their_own_tolerances_and_scale_from_zero(case):
    def tolerating(up, down):
        return {"scaleUp": {"tolerance": up}, "scaleDown": {"tolerance": down, "stabilizationWindowSeconds": 0}}

    def external(kind, amount):
        return [_SHARED["_custom"]("External", kind, amount)]

    bench = _SHARED["_Bench"](case)
    bench.add("eager-up", [53, 53], behavior=tolerating("0.05", "0.5"), maxReplicas=3)
    bench.add("calm-up", [70, 70], behavior=tolerating("0.5", "0"))
    bench.add("eager-down", [46] * 13, behavior=tolerating("0.5", "10m"), minReplicas=12)
    bench.add("calm-down", [30, 30, 30], behavior=tolerating("0", "0.5"))
    bench.add("from-zero", [50], external("Value", "10"), minReplicas=0, replicas=0)
    bench.add("paused", [], external("Value", "10"), replicas=0)
    with extension_server(case, bench.answer) as backend:
        register(case, "metrics.k8s.io", "v1beta1", backend)
        register(case, "external.metrics.k8s.io", "v1beta1", backend)
        bench.run()
