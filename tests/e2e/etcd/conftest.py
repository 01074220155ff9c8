"""Fixtures for an etcd cluster, and for pairs of API servers on it."""

import uuid
from contextlib import ExitStack, closing

import pytest
from harness.faulty_proxy import FaultyProxy
from harness.server_pair import ServerPair

from tools.robustness.replicated import Etcd


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd


@pytest.fixture
def etcd_proxy(etcd):
    with closing(FaultyProxy(etcd.ports[0])) as etcd_proxy:
        yield etcd_proxy


@pytest.fixture
def start(etcd, tmp_path):
    """Starts a pair of servers, by default on a new prefix."""
    with ExitStack() as stack:

        def start(*flags, urls=None, prefix=None, etcd=etcd):
            name = uuid.uuid4().hex[:8]
            return stack.enter_context(ServerPair(tmp_path / name, etcd, prefix or f"/{name}", flags, urls or {}))

        yield start
