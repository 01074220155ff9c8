"""The cases that were recorded from Kubernetes, through the server that does not write."""

import os
from pathlib import Path

import pytest
from harness.cluster import CONTROL_PLANE
from harness.pair import FOLLOWER
from harness.programs import ROOT, built

SHARED = Path(os.environ.get("CORACLE_SHARED", ROOT.parent / "shared"))
API_ONLY = {"api": True, "operators": True, "cluster": False, "workloads": False}
SECONDS = 900


@pytest.mark.skipif(not (SHARED / "parity").is_dir(), reason=f"there is no {SHARED / 'parity'}")
def test_every_suite_matches_kubernetes(start, processes):
    """They run side by side, since they mostly wait."""
    runs = []
    for suite, api_only in API_ONLY.items():
        own = start(*["--disable-admission-plugins=ServiceAccount"] * api_only).dirs[FOLLOWER]
        for name in () if api_only else CONTROL_PLANE:
            processes.start(name, built(f"coracle-{name}"), f"--kubeconfig={own / f'{name}.kubeconfig'}")
        command = (SHARED / "tools/parity", f"--kubeconfig={own / 'kubeconfig'}", SHARED / "parity" / suite)
        runs.append(processes.start(suite, *command))
    assert [each.output() for each in runs if each.child.wait(SECONDS) != 0] == []
