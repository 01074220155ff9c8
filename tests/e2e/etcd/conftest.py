import uuid
from contextlib import ExitStack, closing

import pytest
from harness.cable import Cable
from harness.pair import Pair

from tools.robustness.replicated import Etcd


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd


@pytest.fixture
def cable(etcd):
    with closing(Cable(etcd.ports[0])) as cable:
        yield cable


@pytest.fixture
def start(etcd, tmp_path):
    """Starts a pair of servers, by default on a new prefix."""
    with ExitStack() as stack:

        def start(*flags, urls=None, prefix=None, etcd=etcd):
            name = uuid.uuid4().hex[:8]
            return stack.enter_context(Pair(tmp_path / name, etcd, prefix or f"/{name}", flags, urls or {}))

        yield start
