"""The operator against a cluster of its own. It needs pytest and Coracle's wheel: see docs/testing-python.md."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from coracle import Cluster

HERE = Path(__file__).parent

pytestmark = pytest.mark.cluster(api_only=True, manifests=HERE / "install.yaml")


@pytest.fixture(autouse=True)
def operator(cluster: Cluster) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-m", "kopf", "run", "-A", "--standalone", HERE / "greeter.py"]) as kopf:
        yield
        kopf.kill()


def test_a_greeting_gets_its_text_and_a_goodbye(cluster: Cluster) -> None:
    cluster.apply(HERE / "greeting.yaml")
    cluster.wait_for("greeting/first", lambda greeting: greeting["status"]["text"] == "Hello, world!", timeout=90)

    cluster.delete("greeting/first")
    cluster.wait_for_deletion("greeting/first")
    cluster.wait_for("events", lambda events: any(each["reason"] == "Goodbye" for each in events["items"]))
