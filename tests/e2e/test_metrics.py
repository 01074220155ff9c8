"""Metrics, as Prometheus' own client library reads them."""

import re
from http.client import HTTPConnection

from harness.cluster import CONTROL_PLANE, Cluster
from harness.programs import run_failing
from harness.waiting import eventually
from prometheus_client.parser import text_string_to_metric_families

from tools.launcher import ROOT, built

PORT_FLAG = "--metrics-bind-address=127.0.0.1:0"


def total(text: str, name: str, /, **labels: str) -> float:
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert len({(each.name, *sorted(each.labels.items())) for each in samples}) == len(samples)
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


def port_of(cluster: Cluster, program: str) -> int:
    return int(cluster.running[program].wait_for_output(r"metrics are at http://127\.0\.0\.1:(\d+)")[1])


def fetch(port: int, path: str) -> tuple[int, str]:
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", path)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_one_process_serves_every_components_metrics_as_documented(new_cluster: Cluster) -> None:
    kubectl = new_cluster.up().kubectl
    kubectl("run", "evicted", "--image=app")
    node = kubectl.wait_for_ready_pod("evicted")
    kubectl("taint", "node", node, "test=a:NoExecute")
    kubectl.wait("delete", "pod/evicted")
    kubectl("run", "waiting", "--image=app", '--overrides={"spec": {"nodeSelector": {"a": "b"}}}')
    kubectl.wait_for_unschedulable("waiting")

    def scrape() -> str:
        return kubectl("get", "--raw=/metrics")

    for name, labels, expected in [
        ("apiserver_request_total", {"verb": "POST", "resource": "pods", "subresource": "", "code": "201"}, 2),
        ("apiserver_request_duration_seconds_bucket", {"subresource": "binding", "le": "+Inf"}, 1),
        ("scheduler_schedule_attempts_total", {"result": "scheduled"}, 1),
        ("scheduler_pod_scheduling_sli_duration_seconds_count", {}, 1),
        ("scheduler_pending_pods", {"queue": "unschedulable"}, 1),
        ("taint_eviction_controller_pod_deletions_total", {}, 1),
        ("workqueue_depth", {}, 0),
    ]:
        eventually(f"{name} is {expected}", lambda: total(scrape(), name, **labels) == expected)  # noqa: B023
    text = scrape()
    assert total(text, "apiserver_longrunning_requests", resource="pods") >= 4
    assert total(text, "coracle_store_commit_batch_size_count") > 0
    assert all(total(text, "workqueue_adds_total", name=queue) > 0 for queue in ("pods", "eviction", "ServiceAccount"))
    documented = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert sorted(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE)) == sorted(documented)


def test_separate_programs_serve_theirs_on_the_port_that_they_are_given(new_cluster: Cluster) -> None:
    cluster = new_cluster.start_separately({component: [PORT_FLAG] for component in (*CONTROL_PLANE, "agent")})
    cluster.kubectl("run", "private-name", "--image=app")
    node = cluster.kubectl.wait_for_ready_pod("private-name")
    for program, name in [
        ("scheduler", "scheduler_scheduling_algorithm_duration_seconds_count"),
        ("node-controller", "workqueue_adds_total"),
        ("controllers", "workqueue_adds_total"),
        (node, "workqueue_adds_total"),
    ]:
        port = port_of(cluster, program)
        assert fetch(port, "/healthz") == (200, "ok")
        assert fetch(port, "/api/v1/pods")[0] == 404
        text = fetch(port, "/metrics")[1]
        assert total(text, name) > 0
        assert "private-name" not in text and node not in text

    taken = (f"--kubeconfig={cluster.dir / 'scheduler.kubeconfig'}", f"--metrics-bind-address=127.0.0.1:{port}")
    assert "choose another with --metrics-bind-address" in run_failing(built("coracle-scheduler"), *taken)
