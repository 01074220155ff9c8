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
def unstarted(processes: Processes, tmp_path: Path) -> Cluster:
    return Cluster(processes, tmp_path)


@pytest.fixture(params=["up", "apart"])
def cluster(request: pytest.FixtureRequest, unstarted: Cluster) -> Cluster:
    """A test that takes this runs against both forms."""
    return unstarted.up() if request.param == "up" else unstarted.apart()


@pytest.fixture
def kubectl(cluster: Cluster) -> Kubectl:
    return cluster.kubectl
