"""Namespaces, ownership and deployments. The cases report on pods themselves, as an agent would."""

import time

from harness import STRATEGIC, config_map, live_pods, meta, name, owner, pod, spec, workload

APPS = "apps/v1"


def _count(case, wanted):
    return case.wait(lambda: len(live := live_pods(case)) == wanted and live)


def namespace_is_furnished_and_emptied(case):
    case.wait(
        lambda: (
            case.read(case.path("serviceaccounts/default"))
            and list(case.read(case.path("configmaps/kube-root-ca.crt"))["data"])
        ),
        "furnished",
    )
    case.post(
        case.path("pods"),
        pod("p"),
        pick=lambda seen: [
            spec(seen)["serviceAccountName"],
            spec(seen)["volumes"],
            spec(seen)["containers"][0]["volumeMounts"],
        ],
    )
    case.must_create(case.path("configmaps"), config_map("held", finalizers=["example.com/hold"]))
    case.delete_unrecorded(f"/api/v1/namespaces/{case.id}")
    case.wait(
        lambda: (
            not case.read(case.path("pods/p"))
            and case.read(case.path("configmaps/held"))["metadata"]["deletionTimestamp"]
        ),
        "emptying",
    )
    case.get(f"/api/v1/namespaces/{case.id}", pick=lambda seen: seen["status"]["phase"])
    case.must_patch(case.path("configmaps/held"), {"metadata": {"finalizers": None}})
    case.wait(lambda: not case.read(f"/api/v1/namespaces/{case.id}"), "gone")


def dependents_go_with_their_last_owner(case):
    one, two = (case.must_create(case.path("configmaps"), config_map(each)) for each in ("one", "two"))
    child = case.must_create(case.path("configmaps"), config_map("child", ownerReferences=[owner(one), owner(two)]))
    case.must_create(case.path("secrets"), meta("grandchild", ownerReferences=[owner(child)]))
    case.delete_unrecorded(case.path("configmaps/one"))
    case.wait(
        lambda: len(owners := case.read(case.path("configmaps/child"))["metadata"]["ownerReferences"]) == 1 and owners,
        "one owner left",
    )
    case.delete_unrecorded(case.path("configmaps/two"))
    case.wait(lambda: not case.read(case.path("secrets/grandchild")), "all gone")


def foreground_and_orphan_deletion(case):
    first, second = (case.must_create(case.path("configmaps"), config_map(each)) for each in ("first", "second"))
    case.must_create(
        case.path("secrets"),
        meta("blocks", finalizers=["example.com/hold"], ownerReferences=[owner(first, blockOwnerDeletion=True)]),
    )
    case.must_create(case.path("secrets"), meta("orphan", ownerReferences=[owner(second)]))
    time.sleep(0.3)
    case.delete_unrecorded(case.path("configmaps/first"), {"propagationPolicy": "Foreground"})
    case.wait(
        lambda: (
            case.read(case.path("secrets/blocks"))["metadata"]["deletionTimestamp"]
            and case.read(case.path("configmaps/first"))
        ),
        "the owner waits",
    )
    case.must_patch(case.path("secrets/blocks"), {"metadata": {"finalizers": None}})
    case.wait(lambda: not case.read(case.path("configmaps/first")), "the owner is gone")
    case.delete_unrecorded(case.path("configmaps/second"), {"propagationPolicy": "Orphan"})
    case.wait(
        lambda: not case.read(case.path("configmaps/second")) and case.read(case.path("secrets/orphan")),
        "the orphan stays",
    )


def replica_set_adopts_replaces_and_releases(case):
    case.wait(lambda: case.read(case.path("serviceaccounts/default")))
    case.must_create(case.path("pods"), pod("stray", {"app": "r"}))
    time.sleep(0.3)
    case.must_create(case.path("replicasets", APPS), workload("ReplicaSet", "r", replicas=2))
    _count(case, 2)
    case.wait(lambda: case.read(case.path("pods/stray"))["metadata"]["ownerReferences"], "adopted")
    case.must_patch(case.path("pods/stray"), {"metadata": {"labels": {"app": "other"}}})
    _count(case, 3)
    case.get(case.path("pods/stray"), pick=lambda seen: seen["metadata"].get("ownerReferences"))


def deployment_rolls_within_its_bounds(case):
    path = case.path("deployments/d", APPS)
    sizes = lambda: sorted(
        [r["metadata"]["annotations"]["deployment.kubernetes.io/revision"], r["spec"]["replicas"]]
        for r in case.read(case.path("replicasets", APPS))["items"]
    )

    def finish():
        for each in live_pods(case):
            case.patch(
                case.path(f"pods/{name(each)}/status"),
                {
                    "status": {
                        "phase": "Running",
                        "conditions": [
                            {"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}
                        ],
                    }
                },
                STRATEGIC,
            )
        seen = case.read(path)
        status = seen["status"]
        done = (
            status["observedGeneration"] == seen["metadata"]["generation"]
            and status["replicas"] == status["updatedReplicas"] == status["availableReplicas"] == 4
        )
        return done and [sizes(), sorted([c["type"], c["status"], c["reason"]] for c in status["conditions"])]

    case.must_create(case.path("deployments", APPS), workload("Deployment", "d", replicas=4))
    case.wait(finish, "first rollout")
    case.kubectl("set", "image", "deploy/d", "app=nginx:2")
    case.wait(lambda: sizes()[-1] == ["2", 2])
    # The rollout must go no further than that.
    time.sleep(1.5)
    case.record("while no new pod is ready", sizes())
    case.wait(finish, "second rollout")
    case.kubectl("rollout", "undo", "deploy/d")
    case.wait(finish, "rolled back")
    case.kubectl("rollout", "status", "deploy/d")
    case.kubectl("delete", "deploy/d")
    case.wait(lambda: not live_pods(case), "its pods are gone")
