"""Fixtures that start clusters, and kill every program at the end of the test."""

from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness.cluster import Cluster  # noqa: E402
from harness.kubectl import Kubectl  # noqa: E402
from harness.programs import Processes  # noqa: E402


@pytest.fixture
def processes(tmp_path: Path) -> Iterator[Processes]:
    processes = Processes(tmp_path)
    yield processes
    processes.end()


@pytest.fixture
def new_cluster(processes: Processes, tmp_path: Path) -> Cluster:
    return Cluster(processes, tmp_path)


@pytest.fixture(params=["up", "separate"])
def cluster(request: pytest.FixtureRequest, new_cluster: Cluster) -> Cluster:
    """A test that uses this runs twice: against `coracle up`, and against the separate programs."""
    return new_cluster.up() if request.param == "up" else new_cluster.start_separately()


@pytest.fixture
def kubectl(cluster: Cluster) -> Kubectl:
    return cluster.kubectl
