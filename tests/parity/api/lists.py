"""Selectors, paging, other representations and watches."""

from urllib.parse import quote

from harness import TABLE, config_map, name, names, pod, version


def _three(k):
    for each, labels in (("c", {}), ("a", {"tier": "web", "n": "1"}), ("b", {"tier": "db", "n": "5"})):
        k.make(k.path("configmaps"), config_map(each, labels=labels))


def empty_and_full_list(k):
    k.get(k.path("configmaps"))
    _three(k)
    k.get(k.path("configmaps"))


def label_selectors(k):
    _three(k)
    for selector in (
        "tier=web",
        "tier==web",
        "tier!=web",
        "tier in (web, db)",
        "tier notin (web)",
        "tier",
        "!tier",
        "tier,n=5",
        "n>2",
        "tier=",
        "tier in web",
        "a b",
    ):
        k.get(k.path(f"configmaps?labelSelector={quote(selector)}"), pick=names)


def field_selectors(k):
    k.make(k.path("pods"), pod("bound", nodeName="n1"))
    k.make(k.path("pods"), pod("free"))
    for selector in (
        "spec.nodeName=n1",
        "spec.nodeName=",
        "spec.nodeName!=",
        "status.phase!=Failed,metadata.name=free",
        "spec.priority=0",
    ):
        k.get(k.path(f"pods?fieldSelector={quote(selector)}"), pick=names)
    k.get(f"/api/v1/pods?fieldSelector=metadata.namespace%3D{k.id}", pick=names)


def pages_come_from_one_snapshot(k):
    _three(k)
    page = lambda listing: [names(listing), listing["metadata"]]
    first = k.get(k.path("configmaps?limit=2"), pick=page)
    k.make(k.path("configmaps"), config_map("d"))
    k.drop(k.path("configmaps/c"))
    second = k.get(k.path(f"configmaps?limit=2&continue={quote(first['metadata']['continue'])}"), pick=page)
    k.see("same version", version(first) == version(second))
    k.get(k.path("configmaps?limit=2&continue=nonsense"))


def list_at_an_exact_version(k):
    made = k.make(k.path("configmaps"), config_map("a"))
    k.make(k.path("configmaps"), config_map("b"))
    k.get(k.path(f"configmaps?resourceVersion={version(made)}&resourceVersionMatch=Exact"), pick=names)
    k.get(k.path("configmaps?resourceVersionMatch=Exact"))


def metadata_only(k):
    k.make(k.path("configmaps"), config_map("a"))
    k.get(k.path("configmaps"), "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
    k.get(k.path("configmaps/a"), "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")


def pod_table(k):
    k.make(k.path("pods"), pod("p", nodeName="n1"))
    k.get(
        k.path("pods"),
        TABLE,
        pick=lambda table: [
            [[c["name"], c["type"], c["priority"]] for c in table["columnDefinitions"]],
            [[row["cells"][:4], row["cells"][5:], row["object"]["kind"]] for row in table["rows"]],
        ],
    )


def watch_replays_from_a_version(k):
    start = version(k.read(k.path("configmaps")))
    k.make(k.path("configmaps"), config_map("a"))
    k.edit(k.path("configmaps/a"), {"data": {"a": "2"}})
    k.edit(k.path("configmaps/a"), {"data": {"a": "2"}})
    k.drop(k.path("configmaps/a"))
    k.watch(k.path("configmaps"), f"resourceVersion={start}", lambda seen: seen)


def watch_without_a_version_starts_with_what_exists(k):
    _three(k)
    k.watch(k.path("configmaps"), "fieldSelector=metadata.name%3Db", name)


def watch_sees_objects_enter_and_leave_a_selector(k):
    start = version(k.make(k.path("configmaps"), config_map("a")))
    for tier in ("web", "db", "other", "web"):
        k.edit(k.path("configmaps/a"), {"metadata": {"labels": {"tier": tier}}})
    k.watch(
        k.path("configmaps"),
        f"resourceVersion={start}&labelSelector=tier%3Dweb",
        lambda seen: seen["metadata"]["labels"],
    )


def deletion_event_has_a_newer_version(k):
    start = version(k.make(k.path("configmaps"), config_map("a")))
    k.drop(k.path("configmaps/a"))
    k.watch(k.path("configmaps"), f"resourceVersion={start}", lambda seen: int(version(seen)) > int(start))


def watch_of_a_finalized_deletion(k):
    start = version(k.make(k.path("configmaps"), config_map("a", finalizers=["example.com/hold"])))
    k.drop(k.path("configmaps/a"))
    k.edit(k.path("configmaps/a"), {"metadata": {"finalizers": None}})
    k.watch(k.path("configmaps"), f"resourceVersion={start}", lambda seen: "deletionTimestamp" in seen["metadata"])
