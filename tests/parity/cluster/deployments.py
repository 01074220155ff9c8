"""Namespaces, ownership and deployments. The cases report on pods themselves, as an agent would."""

import time

from harness import STRATEGIC, config_map, live_pods, meta, name, owner, pod, spec, workload

APPS = "apps/v1"


def _count(k, wanted):
    return k.wait(lambda: len(live := live_pods(k)) == wanted and live)


def namespace_is_furnished_and_emptied(k):
    k.wait(
        lambda: (
            k.read(k.path("serviceaccounts/default")) and list(k.read(k.path("configmaps/kube-root-ca.crt"))["data"])
        ),
        "furnished",
    )
    k.post(
        k.path("pods"),
        pod("p"),
        pick=lambda seen: [
            spec(seen)["serviceAccountName"],
            spec(seen)["volumes"],
            spec(seen)["containers"][0]["volumeMounts"],
        ],
    )
    k.make(k.path("configmaps"), config_map("held", finalizers=["example.com/hold"]))
    k.drop(f"/api/v1/namespaces/{k.id}")
    k.wait(
        lambda: not k.read(k.path("pods/p")) and k.read(k.path("configmaps/held"))["metadata"]["deletionTimestamp"],
        "emptying",
    )
    k.get(f"/api/v1/namespaces/{k.id}", pick=lambda seen: seen["status"]["phase"])
    k.edit(k.path("configmaps/held"), {"metadata": {"finalizers": None}})
    k.wait(lambda: not k.read(f"/api/v1/namespaces/{k.id}"), "gone")


def dependents_go_with_their_last_owner(k):
    one, two = (k.make(k.path("configmaps"), config_map(each)) for each in ("one", "two"))
    child = k.make(k.path("configmaps"), config_map("child", ownerReferences=[owner(one), owner(two)]))
    k.make(k.path("secrets"), meta("grandchild", ownerReferences=[owner(child)]))
    k.drop(k.path("configmaps/one"))
    k.wait(
        lambda: len(owners := k.read(k.path("configmaps/child"))["metadata"]["ownerReferences"]) == 1 and owners,
        "one owner left",
    )
    k.drop(k.path("configmaps/two"))
    k.wait(lambda: not k.read(k.path("secrets/grandchild")), "all gone")


def foreground_and_orphan_deletion(k):
    first, second = (k.make(k.path("configmaps"), config_map(each)) for each in ("first", "second"))
    k.make(
        k.path("secrets"),
        meta("blocks", finalizers=["example.com/hold"], ownerReferences=[owner(first, blockOwnerDeletion=True)]),
    )
    k.make(k.path("secrets"), meta("orphan", ownerReferences=[owner(second)]))
    time.sleep(0.3)
    k.drop(k.path("configmaps/first"), {"propagationPolicy": "Foreground"})
    k.wait(
        lambda: (
            k.read(k.path("secrets/blocks"))["metadata"]["deletionTimestamp"] and k.read(k.path("configmaps/first"))
        ),
        "the owner waits",
    )
    k.edit(k.path("secrets/blocks"), {"metadata": {"finalizers": None}})
    k.wait(lambda: not k.read(k.path("configmaps/first")), "the owner is gone")
    k.drop(k.path("configmaps/second"), {"propagationPolicy": "Orphan"})
    k.wait(lambda: not k.read(k.path("configmaps/second")) and k.read(k.path("secrets/orphan")), "the orphan stays")


def replica_set_adopts_replaces_and_releases(k):
    k.wait(lambda: k.read(k.path("serviceaccounts/default")))
    k.make(k.path("pods"), pod("stray", {"app": "r"}))
    time.sleep(0.3)
    k.make(k.path("replicasets", APPS), workload("ReplicaSet", "r", replicas=2))
    _count(k, 2)
    k.wait(lambda: k.read(k.path("pods/stray"))["metadata"]["ownerReferences"], "adopted")
    k.edit(k.path("pods/stray"), {"metadata": {"labels": {"app": "other"}}})
    _count(k, 3)
    k.get(k.path("pods/stray"), pick=lambda seen: seen["metadata"].get("ownerReferences"))


def deployment_rolls_within_its_bounds(k):
    path = k.path("deployments/d", APPS)
    sizes = lambda: sorted(
        [r["metadata"]["annotations"]["deployment.kubernetes.io/revision"], r["spec"]["replicas"]]
        for r in k.read(k.path("replicasets", APPS))["items"]
    )

    def finish():
        for each in live_pods(k):
            k.patch(
                k.path(f"pods/{name(each)}/status"),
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
        seen = k.read(path)
        status = seen["status"]
        done = (
            status["observedGeneration"] == seen["metadata"]["generation"]
            and status["replicas"] == status["updatedReplicas"] == status["availableReplicas"] == 4
        )
        return done and [sizes(), sorted([c["type"], c["status"], c["reason"]] for c in status["conditions"])]

    k.make(k.path("deployments", APPS), workload("Deployment", "d", replicas=4))
    k.wait(finish, "first rollout")
    k.kubectl("set", "image", "deploy/d", "app=nginx:2")
    time.sleep(1.5)
    k.see("while no new pod is ready", sizes())
    k.wait(finish, "second rollout")
    k.kubectl("rollout", "undo", "deploy/d")
    k.wait(finish, "rolled back")
    k.kubectl("rollout", "status", "deploy/d")
    k.kubectl("delete", "deploy/d")
    k.wait(lambda: not live_pods(k), "its pods are gone")
