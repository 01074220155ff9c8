"""Selectors, paging, other representations and watches."""

from urllib.parse import quote

from harness import TABLE, config_map, name, names, pod, version


def _three(case):
    for each, labels in (("c", {}), ("a", {"tier": "web", "n": "1"}), ("b", {"tier": "db", "n": "5"})):
        case.must_create(case.path("configmaps"), config_map(each, labels=labels))


def empty_and_full_list(case):
    case.get(case.path("configmaps"))
    _three(case)
    case.get(case.path("configmaps"))


def label_selectors(case):
    _three(case)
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
        case.get(case.path(f"configmaps?labelSelector={quote(selector)}"), pick=names)


def field_selectors(case):
    case.must_create(case.path("pods"), pod("bound", nodeName="n1"))
    case.must_create(case.path("pods"), pod("free"))
    for selector in (
        "spec.nodeName=n1",
        "spec.nodeName=",
        "spec.nodeName!=",
        "status.phase!=Failed,metadata.name=free",
        "spec.priority=0",
    ):
        case.get(case.path(f"pods?fieldSelector={quote(selector)}"), pick=names)
    case.get(f"/api/v1/pods?fieldSelector=metadata.namespace%3D{case.id}", pick=names)


def pages_come_from_one_snapshot(case):
    _three(case)
    page = lambda listing: [names(listing), listing["metadata"]]
    first = case.get(case.path("configmaps?limit=2"), pick=page)
    case.must_create(case.path("configmaps"), config_map("d"))
    case.delete_unrecorded(case.path("configmaps/c"))
    second = case.get(case.path(f"configmaps?limit=2&continue={quote(first['metadata']['continue'])}"), pick=page)
    case.record("same version", version(first) == version(second))
    case.get(case.path("configmaps?limit=2&continue=nonsense"))


def list_at_an_exact_version(case):
    made = case.must_create(case.path("configmaps"), config_map("a"))
    case.must_create(case.path("configmaps"), config_map("b"))
    case.get(case.path(f"configmaps?resourceVersion={version(made)}&resourceVersionMatch=Exact"), pick=names)
    case.get(case.path("configmaps?resourceVersionMatch=Exact"))


def metadata_only(case):
    case.must_create(case.path("configmaps"), config_map("a"))
    case.get(case.path("configmaps"), "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
    case.get(case.path("configmaps/a"), "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")


def pod_table(case):
    case.must_create(case.path("pods"), pod("p", nodeName="n1"))
    case.get(
        case.path("pods"),
        TABLE,
        pick=lambda table: [
            [[c["name"], c["type"], c["priority"]] for c in table["columnDefinitions"]],
            [[row["cells"][:4], row["cells"][5:], row["object"]["kind"]] for row in table["rows"]],
        ],
    )


def watch_replays_from_a_version(case):
    start = version(case.read(case.path("configmaps")))
    case.must_create(case.path("configmaps"), config_map("a"))
    case.must_patch(case.path("configmaps/a"), {"data": {"a": "2"}})
    case.must_patch(case.path("configmaps/a"), {"data": {"a": "2"}})
    case.delete_unrecorded(case.path("configmaps/a"))
    case.watch(case.path("configmaps"), f"resourceVersion={start}", lambda seen: seen)


def watch_without_a_version_starts_with_what_exists(case):
    _three(case)
    case.watch(case.path("configmaps"), "fieldSelector=metadata.name%3Db", name)


def watch_sees_objects_enter_and_leave_a_selector(case):
    start = version(case.must_create(case.path("configmaps"), config_map("a")))
    for tier in ("web", "db", "other", "web"):
        case.must_patch(case.path("configmaps/a"), {"metadata": {"labels": {"tier": tier}}})
    case.watch(
        case.path("configmaps"),
        f"resourceVersion={start}&labelSelector=tier%3Dweb",
        lambda seen: seen["metadata"]["labels"],
    )


def deletion_event_has_a_newer_version(case):
    start = version(case.must_create(case.path("configmaps"), config_map("a")))
    case.delete_unrecorded(case.path("configmaps/a"))
    case.watch(case.path("configmaps"), f"resourceVersion={start}", lambda seen: int(version(seen)) > int(start))


def watch_of_a_finalized_deletion(case):
    start = version(case.must_create(case.path("configmaps"), config_map("a", finalizers=["example.com/hold"])))
    case.delete_unrecorded(case.path("configmaps/a"))
    case.must_patch(case.path("configmaps/a"), {"metadata": {"finalizers": None}})
    case.watch(
        case.path("configmaps"), f"resourceVersion={start}", lambda seen: "deletionTimestamp" in seen["metadata"]
    )
