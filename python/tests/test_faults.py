import base64
import json
import re
import ssl
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from coracle import Cluster, CoracleError


def request(cluster: Cluster, method: str, path: str, kubeconfig: Path | None = None) -> int:
    """The code that the program `tool` gets from the default namespace."""
    fields = dict(re.findall(r'([\w-]+)"?: "?([^\s"]+)', (kubeconfig or cluster.kubeconfig).read_text()))
    context = ssl.create_default_context(cadata=base64.b64decode(fields["certificate-authority-data"]).decode())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    headers = {"Authorization": f"Bearer {fields['token']}", "User-Agent": "tool/1.0"}
    url = f"{fields['server']}/api/v1/namespaces/default/{path}"
    try:
        with opener.open(urllib.request.Request(url, headers=headers, method=method)) as response:
            return int(response.status)
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def test_faults_show_in_the_journal_and_requests_in_the_role(cluster: Cluster) -> None:
    cluster.inject("throttle", 1.5, client="tool", verb=["get", "list"], kind="Pod", times=2)
    assert [request(cluster, "GET", "pods") for _ in range(3)] == [429, 429, 200]
    cluster.inject("server-error", always=True)
    cluster.clear_faults()
    assert request(cluster, "DELETE", "pods/none") == 404

    seen = [(entry.verb, entry.code, entry.fault) for entry in cluster.journal("tool")]
    assert seen == [("list", 429, "throttle"), ("list", 429, "throttle"), ("list", 200, None), ("delete", 404, None)]
    assert "kind: Role" in cluster.rbac("tool")


def test_a_kubeconfig_of_its_own_lets_a_client_be_picked_out(cluster: Cluster) -> None:
    names = ["operator", 'a "b"\n/é']
    operator, other = map(cluster.kubeconfig_as, names)
    cluster.inject("server-error", client="operator", always=True)
    assert [request(cluster, "GET", "pods", each) for each in (operator, other, None)] == [500, 200, 200]
    assert [entry.user for entry in cluster.journal("tool")] == [*names, "admin"]
    assert operator.stat().st_mode & 0o077 == 0

    cluster.close()
    assert not operator.exists()
    with pytest.raises(CoracleError, match="has stopped"):
        cluster.kubeconfig_as("late")


def test_a_fault_skips_the_matches_before_its_nth_and_is_listed_with_its_counts(cluster: Cluster) -> None:
    cluster.inject("server-error", client="tool", nth=2)
    cluster.inject("throttle", 1, nth=5)
    assert [request(cluster, "GET", "pods") for _ in range(3)] == [200, 500, 200]
    assert [(fault.description, fault.matched, fault.injected, fault.exhausted) for fault in cluster.faults()] == [
        ('server-error --client="tool" --nth=2', 2, 1, True),
        ("throttle 1000ms --nth=5", 3, 0, False),
    ]
    with pytest.raises(CoracleError, match="had only 3 matches"):
        cluster.clear_faults()
    assert cluster.faults() == []
    with pytest.raises(CoracleError, match="nth must be at least 1"):
        cluster.inject("conflict", nth=0)


def test_a_bad_fault_is_refused(cluster: Cluster) -> None:
    with pytest.raises(CoracleError, match="no kind or resource"):
        cluster.inject("conflict", kind="Pood")


def test_chaos_prints_its_seed(cluster: Cluster, capsys: pytest.CaptureFixture[str]) -> None:
    assert cluster.chaos(5) == 5
    assert f"seed {cluster.chaos()}" in capsys.readouterr().err


def test_a_snapshot_brings_back_what_was_deleted(cluster: Cluster, tmp_path: Path) -> None:
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})
    uid = cluster.get("configmap/a")["metadata"]["uid"]
    cluster.snapshot(tmp_path / "saved.json")
    assert json.loads((tmp_path / "saved.json").read_text())["coracleSnapshot"] == 1
    cluster.delete("configmap/a")
    cluster.restore(tmp_path / "saved.json")
    assert cluster.get("configmap/a")["metadata"]["uid"] == uid
