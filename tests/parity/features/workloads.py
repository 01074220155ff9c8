"""The controllers' features that Kubernetes 1.34.3 has behind the gates in `.ci/parity`."""

import time

from harness import add_node, live_pods, name, set_phase, template, workload

AT_ONCE = {"gracePeriodSeconds": 0}


def _scheduled_pods(case, count):
    """Waits until that many pods are live and have a node, and returns their names."""

    def names():
        pods = live_pods(case)
        return len(pods) == count and all(each["spec"]["nodeName"] for each in pods) and sorted(map(name, pods))

    return case.wait(names)


def terminating_pods_are_counted_apart(case):
    add_node(case, "a")
    case.must_create(case.path("deployments", "apps/v1"), workload("Deployment", "web", replicas=3))
    legacy = {"metadata": {"name": "old"}, "spec": {"replicas": 0, "template": template("old")}}
    case.must_create(case.path("replicationcontrollers"), legacy)
    path = case.path("deployments/web", "apps/v1")

    def expect(replicas, terminating):
        def counts():
            sets = case.read(case.path("replicasets", "apps/v1"))["items"]
            statuses = [each["status"] for each in [case.read(path), *sets]]
            seen = [[each.get("replicas", 0), each.get("terminatingReplicas")] for each in statuses]
            return seen == [[replicas, terminating]] * 2 and seen

        case.wait(counts, "the counts")

    first, second, _ = _scheduled_pods(case, 3)
    expect(3, 0)
    case.must_patch(path, {"spec": {"replicas": 0}})
    expect(0, 3)
    set_phase(case, first, "Failed")
    expect(0, 2)
    case.delete_unrecorded(case.path(f"pods/{second}"), AT_ONCE)
    expect(0, 1)
    case.record("a ReplicationController", case.read(case.path("replicationcontrollers/old"))["status"])


def _start_rollout(case, policy, max_unavailable, unready=(), **rolling_update):
    add_node(case, "a")
    strategy = {"rollingUpdate": {"maxUnavailable": max_unavailable, **rolling_update}}
    created = workload("StatefulSet", "db", replicas=5, podManagementPolicy=policy, updateStrategy=strategy)
    case.must_create(case.path("statefulsets", "apps/v1"), created)
    for ordinal in range(5):
        case.wait(lambda ordinal=ordinal: case.read(case.path(f"pods/db-{ordinal}"))["spec"]["nodeName"])
        if ordinal not in unready:
            set_phase(case, f"db-{ordinal}", "Running")
    path = case.path("statefulsets/db", "apps/v1")
    case.wait(lambda: case.read(path)["status"]["availableReplicas"] == 5 - len(unready))
    case.must_patch(path, {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}})
    case.wait(lambda: case.read(path)["status"]["observedGeneration"] == 2)
    _record_terminating(case)


def _record_terminating(case):
    time.sleep(0.3)  # Nothing shows that the controller will delete no more pods.
    pods = case.read(case.path("pods"))["items"]
    case.record("terminating", [name(each) for each in pods if "deletionTimestamp" in each["metadata"]])


def _replace(case, pod_name):
    case.delete_unrecorded(case.path(f"pods/{pod_name}"), AT_ONCE)
    case.wait(lambda: case.read(case.path(f"pods/{pod_name}"))["spec"]["nodeName"])
    set_phase(case, pod_name, "Running")
    _record_terminating(case)


def an_ordered_stateful_set_updates_in_batches(case):
    _start_rollout(case, "OrderedReady", 2)
    _replace(case, "db-3")
    _replace(case, "db-4")


def a_parallel_stateful_set_keeps_max_unavailable_pods_updating(case):
    _start_rollout(case, "Parallel", "50%", partition=2)
    _replace(case, "db-3")
    _replace(case, "db-4")


def an_unready_pod_uses_up_max_unavailable(case):
    _start_rollout(case, "Parallel", 2, unready=[0])
