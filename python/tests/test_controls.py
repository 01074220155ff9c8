import asyncio
import threading
from collections.abc import Coroutine
from datetime import timedelta
from pathlib import Path

import coracle
import pytest
from coracle import Cluster, CoracleError

pytestmark = pytest.mark.cluster(api_only=True)


def config_map(name: str) -> dict[str, object]:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}


@pytest.mark.parametrize("duration", ["50ms", 0.05, timedelta(milliseconds=50)])
def test_every_call_takes_each_form_of_a_duration(cluster: Cluster, duration: str | float | timedelta) -> None:
    cluster.advance(duration)
    cluster.settle(quiet=duration)
    cluster.clock().sleep(duration)
    cluster.inject("delay", duration, allow_unmatched=True)
    assert cluster.faults()[0].description.startswith("delay 50ms")
    with pytest.raises(CoracleError, match="timed out after 50ms"):
        cluster.wait_for("configmap/absent", timeout=duration)
    with pytest.raises(CoracleError, match="timed out after 50ms"):
        cluster.wait_for_deletion("namespace/default", timeout=duration)
    with pytest.raises(CoracleError, match="timed out after 50ms"):
        cluster.wait_for_watch("operator", "Pod", timeout=duration)


def test_a_bad_duration_is_named(cluster: Cluster) -> None:
    for call in (cluster.advance, cluster.clock().sleep):
        for duration in ("soon", "5", "", float("inf")):
            with pytest.raises(CoracleError, match="expected a duration"):
                call(duration)


@pytest.mark.cluster(api_only=False, nodes=1)
def test_pods_and_nodes_are_named_as_in_kubectl(cluster: Cluster) -> None:
    cluster.add_pod_rule({"ready-after": 0.01, "stop-after": timedelta(0)})
    cluster.apply_text("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: a, image: a}]}}")
    cluster.wait_for("pod/p", lambda pod: pod["status"]["containerStatuses"][0]["ready"])
    assert cluster.why("pods/p -n default")["node"] == "node01"
    cluster.crash("pod/p")
    cluster.wait_for("pod/p", lambda pod: pod["status"]["containerStatuses"][0]["restartCount"] == 1)
    cluster.stop_node("node/node01")
    cluster.advance("1m")
    assert cluster.get("node/node01")["spec"]["taints"]


def test_connecting_merges_files_and_takes_the_contexts_namespace(
    cluster: Cluster, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    extra = tmp_path / "extra"
    extra.write_text("contexts: [{name: system, context: {cluster: coracle, user: admin, namespace: kube-system}}]")
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{extra}:{cluster.kubeconfig}")
    with coracle.connect(context="system") as controls:
        controls.apply(config_map("a"))
        assert controls.get("configmap/a")["metadata"]["namespace"] == "kube-system"
    assert cluster.get("configmap/a -n kube-system")
    with pytest.raises(CoracleError, match='no context named "other"'):
        coracle.connect(cluster.kubeconfig, context="other")


def test_a_service_account_has_only_its_own_roles(cluster: Cluster) -> None:
    cluster.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "operator"}})
    before = cluster.now()
    kubeconfig = cluster.kubeconfig_for_service_account("operator")
    with coracle.connect(kubeconfig) as operator, pytest.raises(CoracleError, match="cannot list"):
        operator.get("secrets")
    entry = cluster.journal("system:serviceaccount:default:operator")[-1]
    assert entry.code == 403 and "cannot list" in entry.message and before <= entry.time <= cluster.now()


async def advance_while_running(cluster: Cluster, duration: str, loop: Coroutine[None, None, None]) -> None:
    """Advances once `loop` has begun its first sleep, and cancels it as soon as the advance returns."""
    controller = asyncio.create_task(loop)
    await asyncio.sleep(0)
    await asyncio.to_thread(cluster.advance, duration)
    controller.cancel()


def test_an_advance_runs_an_asyncio_loop_once_for_each_period(cluster: Cluster) -> None:
    clock = cluster.clock()
    start = clock.now()
    hours = []

    async def reconcile_hourly() -> None:
        while True:
            await clock.async_sleep("1h")
            hours.append(round((clock.now() - start) / timedelta(hours=1)))

    asyncio.run(advance_while_running(cluster, "1d", reconcile_hourly()))
    assert hours == list(range(1, 25))


def test_a_timeout_in_another_task_does_not_end_the_wait_for_a_loop(cluster: Cluster) -> None:
    clock = cluster.clock()
    turns = []

    async def reconcile_hourly() -> None:
        while True:
            await clock.async_sleep("1h")
            timeout = asyncio.create_task(clock.async_sleep("100d"))
            # This stands for a quick call to another system.
            await asyncio.sleep(0.01)
            turns.append(clock.now())
            timeout.cancel()

    asyncio.run(advance_while_running(cluster, "210m", reconcile_hourly()))
    assert len(turns) == 3


def test_an_advance_ends_the_sleep_of_a_thread(cluster: Cluster) -> None:
    clock = cluster.clock()
    sleeper = threading.Thread(target=clock.sleep, args=["1h"], daemon=True)
    sleeper.start()
    # The thread may not have begun its sleep when the first advance starts.
    for _ in range(100):
        if sleeper.is_alive():
            cluster.advance("1h")
    assert not sleeper.is_alive()


def test_an_advance_waits_for_slow_work_that_makes_no_request(cluster: Cluster) -> None:
    clock = cluster.clock()
    turns = []

    async def reconcile_hourly() -> None:
        while True:
            await clock.async_sleep("1h")
            with clock.working():
                # This stands for a slow call to another system.
                await asyncio.sleep(0.4)
                turns.append(clock.now())

    asyncio.run(advance_while_running(cluster, "150m", reconcile_hourly()))
    assert len(turns) == 2
