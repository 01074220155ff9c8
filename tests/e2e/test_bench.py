"""Tiny runs of the benchmarks, which show that they work and nothing about speed."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

from harness.cluster import Cluster
from harness.programs import run, run_failing

from tools.launcher import BIN, ROOT, built

TINY = ("--pods=30", "--nodes=6", "--watchers=4", "--connections=3", "--runs=2")


def bench(*arguments: str | Path) -> str:
    return run(sys.executable, "-m", "tools.bench", *arguments, env={"PYTHONPATH": str(ROOT)})


def test_every_row_is_measured_and_compared(tmp_path: Path) -> None:
    saved = tmp_path / "figures.json"
    bench("compare", "--alone", f"--bin={BIN}", f"--json={saved}", "--idle=0", *TINY)
    results = json.loads(saved.read_text())
    measured = {name: figure["runs"] for name, figure in results["coracle"].items() if not name.endswith("-cpu")}
    assert len(measured) == 13
    assert all(len(runs) == 2 and min(runs) > 0 for runs in measured.values())

    saved.write_text(json.dumps(results | {"kubernetes": {"get": {"unit": "/s", "runs": [1e12]}}}))
    report = bench("compare", "get", f"--against={saved}", f"--bin={BIN}", *TINY)
    ratio = report.splitlines()[2].split("|")[4].strip()
    assert float(ratio.removesuffix("x")) < 1e-3


def test_a_scale_run_is_reported_and_drawn(tmp_path: Path) -> None:
    saved = tmp_path / "scale.json"
    sizes = ("--nodes=4", "--pods", "35", "50", "--probe=1", "--hold=1", "--churn=1", "--churn-rate=5")
    assert "Restart, until the API is ready" in bench("scale", f"--bin={BIN}", f"--json={saved}", *sizes)
    assert [stage["pods"] for stage in json.loads(saved.read_text())["stages"]] == [35, 50]
    assert len(ElementTree.fromstring(bench("plot", saved)).findall(".//{*}polyline")) == 7


def test_the_program_clears_up_after_itself(new_cluster: Cluster) -> None:
    cluster = new_cluster.up("--nodes=0")
    run(built("coracle-bench"), f"--kubeconfig={cluster.kubeconfig}", "rows", "create", "spread", *TINY)
    assert run("kubectl", "get", "pods,nodes", "--all-namespaces", "--output=name", env=cluster.kubectl.env) == ""


def test_a_refusal_does_not_count_as_speed(new_cluster: Cluster) -> None:
    cluster = new_cluster.up("--api-only")
    run(built("coracle"), "fault", "server-error", "--verb=get", "--kind=Pod", env=cluster.kubectl.env)
    assert "answered 500" in run_failing(built("coracle-bench"), "rows", "get", *TINY, env=cluster.kubectl.env)
