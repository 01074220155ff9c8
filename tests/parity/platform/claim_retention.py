"""A StatefulSet's retention policy, for claims that something else controls."""

from harness import config_map, meta, names, owner, workload

DELETE = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
SETS = ("statefulsets", "apps/v1")


def _claim(claim_name, **metadata):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}}
    return meta(claim_name, **metadata) | {"spec": spec}


def _add_set(case, templates, **spec):
    """A set with one pod, whose claim from the template `theirs` exists and has another controller."""
    case.wait(lambda: case.read(case.path("serviceaccounts/default")))
    controller = owner(case.must_create(case.path("configmaps"), config_map("operator")), controller=True)
    case.must_create(case.path("persistentvolumeclaims"), _claim("theirs-s-0", ownerReferences=[controller]))
    case.wait_for_caches(0.3)
    spec |= {"volumeClaimTemplates": [_claim(each) for each in templates], "podManagementPolicy": "Parallel"}
    case.must_create(case.path(*SETS), workload("StatefulSet", "s", replicas=1, **spec))
    case.wait(lambda: names(case.read(case.path("pods"))))


def _conflicts(case):
    events = case.read(case.path("events?fieldSelector=reason%3DConflictingController"))["items"]
    return [[each["type"], each["involvedObject"]["kind"], "theirs-s-0" in each["message"]] for each in events]


def _owners(case, claim_name):
    claim = case.read(case.path(f"persistentvolumeclaims/{claim_name}"))
    return [each["kind"] for each in claim["metadata"].get("ownerReferences", [])]


def conflict_is_reported_when_the_pod_is_created(case):
    _add_set(case, ["theirs"], **DELETE)
    case.wait(lambda: _conflicts(case), "warnings")
    case.record("owners", _owners(case, "theirs-s-0"))


def conflict_is_reported_when_another_claim_gets_its_owner(case):
    _add_set(case, ["ours", "theirs"])
    case.wait_for_caches()
    case.record("while claims are retained", _conflicts(case))
    case.must_patch(f"{case.path(*SETS)}/s", {"spec": DELETE})
    case.wait(lambda: _conflicts(case), "warnings")
    case.wait(lambda: _owners(case, "ours-s-0"), "owners of ours")
    case.record("owners of theirs", _owners(case, "theirs-s-0"))
