"""The pytest plugin."""

from collections.abc import Generator, Iterator
from typing import Any

import pytest

from coracle import Cluster

_STARTED = pytest.StashKey[Cluster]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "cluster(nodes, api_only, manifests, exec, kubernetes_version, feature_gates, runtime_config, flags): "
        "options of the cluster fixture",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Verifies the fixture's cluster after a test that passed, so that a mistake fails the test, not its teardown."""
    yield
    if started := item.stash.get(_STARTED, None):
        started._verify_if_running()


@pytest.fixture
def cluster(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Cluster]:
    """A new cluster for this test alone, with KUBECONFIG pointing at it. `@pytest.mark.cluster` gives its options."""
    options: dict[str, Any] = {}
    for marker in request.node.iter_markers("cluster"):
        if marker.args:
            raise TypeError("the cluster marker takes options by name, such as nodes=1")
        # The marker nearest to the test comes first, and wins.
        options = {**marker.kwargs, **options}
    started = request.node.stash[_STARTED] = Cluster(**options)
    monkeypatch.setenv("KUBECONFIG", str(started.kubeconfig))
    yield started
    started._close_unverified()
