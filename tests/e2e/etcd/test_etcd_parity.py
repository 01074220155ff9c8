"""The cases that were recorded from Kubernetes, through the follower."""

import sys

import pytest
from harness.cluster import CONTROL_PLANE
from harness.server_pair import FOLLOWER

from tools.launcher import ROOT, built

PARITY = ROOT / "tests/parity"
SECONDS = 900


@pytest.mark.parametrize(("suites", "api_only"), [(("api", "operators"), True), (("cluster", "workloads"), False)])
def test_the_suites_match_kubernetes(start, processes, suites, api_only):
    """Two suites run at a time. They mostly wait, but with more the controllers could miss a case's deadline."""
    runs = []
    for suite in suites:
        own = start(*["--disable-admission-plugins=ServiceAccount"] * api_only).dirs[FOLLOWER]
        for name in () if api_only else CONTROL_PLANE:
            processes.start(name, built(f"coracle-{name}"), f"--kubeconfig={own / f'{name}.kubeconfig'}")
        command = (sys.executable, PARITY / "run.py", f"--kubeconfig={own / 'kubeconfig'}", PARITY / suite)
        runs.append(processes.start(suite, *command))
    assert [each.output() for each in runs if each.child.wait(SECONDS) != 0] == []
