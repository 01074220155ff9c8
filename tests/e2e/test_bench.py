"""Tiny runs of the benchmarks, which show that they work and nothing about speed."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness.cluster import Cluster
from harness.programs import run, run_failing

from tools.bench.control_planes import Coracle
from tools.bench.growth import cluster as growth
from tools.bench.growth import table
from tools.bench.growth.objects import CONFIG_MAPS
from tools.launcher import BIN, ROOT, RunError, built

TINY = ("--pods=30", "--nodes=6", "--watchers=4", "--connections=3", "--runs=2")


def bench(*arguments: str | Path) -> str:
    return run(sys.executable, "-m", "tools.bench", *arguments, env={"PYTHONPATH": str(ROOT)})


def test_every_row_is_measured_and_compared(tmp_path: Path) -> None:
    saved = tmp_path / "figures.json"
    bench("compare", "--alone", f"--bin={BIN}", f"--json={saved}", "--idle=0", *TINY)
    results = json.loads(saved.read_text())
    measured = {name: figure["runs"] for name, figure in results["coracle"].items() if not name.endswith("-cpu")}
    assert len(measured) == 14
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


def test_builds_are_compared_with_the_first() -> None:
    report = bench("builds", built("coracle"), built("coracle"), "--runs=1", "--turns=1")
    first, second = ([cell.strip() for cell in line.split("|")[2:-1]] for line in report.splitlines()[2:])
    assert first[1::2] == ["1", "1"]
    for column in (0, 2):
        baseline, cost = (float(row[column].removesuffix(" µs").replace(",", "")) for row in (first, second))
        assert float(second[column + 1]) == pytest.approx(cost / baseline, rel=0.02)


def growth_plan(folder: Path) -> table.Plan:
    return table.Plan(lambda: Coracle(folder, built("coracle")), runs=1, cpu_limit_seconds=60)


@pytest.mark.parametrize("name", ["verbs", "deployment", "cron-runs"])
def test_a_growth_row_is_measured_at_both_sizes(name: str, tmp_path: Path) -> None:
    result = growth_plan(tmp_path).measure(replace(table.ROWS[name], size=2))
    assert result.error == ""
    assert [cost.median > 0 for cost in result.costs] == [True, True]


def test_a_growth_row_fails_if_its_cost_more_than_doubles_or_its_work_did_not_happen(tmp_path: Path) -> None:
    def doubles(cluster: growth.Cluster, size: int) -> None:
        cluster.record_cpu(8 + size, 1)

    def grows(cluster: growth.Cluster, size: int) -> None:
        cluster.record_cpu(7 + size, 1)

    def does_nothing(cluster: growth.Cluster, size: int) -> None:
        cluster.up("--api-only")
        growth.expect("ConfigMaps", cluster.count(f"{CONFIG_MAPS}?labelSelector=app"), size)

    results = [growth_plan(tmp_path).measure(growth.row("A step", 1)(work)) for work in (doubles, grows, does_nothing)]
    ratios = [line.split("|")[-2].strip() for line in table.report(results).splitlines()[2:]]
    assert ratios == ["2.00", "**2.12**", "**failed**"]
    table.check(results[:1])
    with pytest.raises(RunError, match=r"grows costs 2.12 times as much\s+does-nothing at 1: ConfigMaps: 0, not 1"):
        table.check(results)


def test_the_program_clears_up_after_itself(new_cluster: Cluster) -> None:
    cluster = new_cluster.up("--nodes=0")
    run(built("coracle-bench"), f"--kubeconfig={cluster.kubeconfig}", "rows", "create", "spread", *TINY)
    assert run("kubectl", "get", "pods,nodes", "--all-namespaces", "--output=name", env=cluster.kubectl.env) == ""


def test_a_refusal_does_not_count_as_speed(new_cluster: Cluster) -> None:
    cluster = new_cluster.up("--api-only")
    run(built("coracle"), "fault", "server-error", "--verb=get", "--kind=Pod", env=cluster.kubectl.env)
    assert "answered 500" in run_failing(built("coracle-bench"), "rows", "get", *TINY, env=cluster.kubectl.env)
