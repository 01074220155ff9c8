import os
import subprocess
import sys
from pathlib import Path

import pytest
from coracle import Cluster, CoracleError

SUITE = """
import pytest
pytestmark = pytest.mark.cluster(api_only=True)

def test_mistyped(cluster):
    cluster.inject("conflict", client="operatr")

def test_allowed(cluster):
    cluster.inject("conflict", client="operatr", allow_unmatched=True)

def test_skipped(cluster):
    cluster.inject("conflict", client="operatr")
    pytest.skip()

@pytest.mark.cluster(manifests="secret.yaml")
def test_secret(cluster):
    cluster.wait_for("secret/s", lambda secret: secret["data"]["other"], timeout=0)
"""
SECRET = "{apiVersion: v1, kind: Secret, metadata: {name: s, annotations: {copy: hunter2}}, stringData: {a: hunter2}}"


def test_a_mistyped_fault_fails_its_test_and_a_failed_wait_prints_no_secret(tmp_path: Path) -> None:
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "secret.yaml").write_text(SECRET)
    command = [sys.executable, "-m", "pytest", "-p", "coracle._plugin", "--showlocals", "--tb=long"]
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert "2 failed, 1 passed, 1 skipped in" in output and "never matched" in output, output
    assert "hunter2" not in output and "aHVudGVy" not in output, output


def test_closing_raises_for_a_mistyped_rule_unless_the_test_has_raised() -> None:
    with pytest.raises(CoracleError, match="postgre"), Cluster(nodes=1) as cluster:
        cluster.add_pod_rule({"ready": False}, image="postgre")
    assert not cluster.kubeconfig.exists()
    with pytest.raises(CoracleError, match="no client called"), Cluster(api_only=True) as cluster:
        cluster.inject("conflict")
        cluster.journal("operatr")
