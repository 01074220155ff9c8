"""The pytest plugin."""

from collections.abc import Iterator
from typing import Any

import pytest

from coracle import Cluster


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "cluster(nodes, api_only, manifests, flags): options of the cluster fixture")


@pytest.fixture
def cluster(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Cluster]:
    """A new cluster for this test alone, with KUBECONFIG pointing at it. `@pytest.mark.cluster` gives its options."""
    options: dict[str, Any] = {}
    for marker in request.node.iter_markers("cluster"):
        if marker.args:
            raise TypeError("the cluster marker takes options by name, such as nodes=1")
        # The marker nearest to the test comes first, and wins.
        options = {**marker.kwargs, **options}
    with Cluster(**options) as started:
        monkeypatch.setenv("KUBECONFIG", str(started.kubeconfig))
        yield started
