"""The version of Kubernetes that a cluster in etcd remembers."""

from collections.abc import Callable
from pathlib import Path

from harness.programs import run_failing
from harness.server_pair import ServerPair

from tools.launcher import built


def test_a_server_of_an_older_version_cannot_join(start: Callable[..., ServerPair], tmp_path: Path) -> None:
    pair = start("--kubernetes-version=1.35")
    assert [pair.call(index, "GET", "/version")["minor"] for index in range(2)] == ["35", "35"]
    older = (*pair.etcd.flags(pair.prefix, []), f"--dir={tmp_path}/older", "--port=0", "--kubernetes-version=1.34")
    assert "use --kubernetes-version 1.35 or later" in run_failing(built("coracle-apiserver"), *older)
