"""Rows for advances of the clock."""

from datetime import datetime, timedelta

from tools.robustness.connection import Json

from .cluster import Cluster, expect, row
from .objects import JOBS, PODS, config_map, containers, is_ready, job, namespace, new, nodes_for, pod, quota, workload

# A schedule of this form counts from the CronJob's creation, so the number of runs does not depend on the time of day.
EVERY_HOUR = "@every 1h"


def cron_job(name: str, schedule: str = EVERY_HOUR) -> Json:
    return new("batch/v1", "CronJob", name, spec={"schedule": schedule, "jobTemplate": {"spec": job(name)["spec"]}})


def expect_hours_run(cluster: Cluster, name: str, hours: int) -> None:
    found = cluster.get(cron_job(name))
    created = datetime.fromisoformat(found["metadata"]["creationTimestamp"])
    succeeded = datetime.fromisoformat(found.get("status", {}).get("lastSuccessfulTime", created.isoformat()))
    expect("hours until the last successful run", (succeeded - created) // timedelta(hours=1), hours)


def measure_hourly_runs(cluster: Cluster, hours: int) -> None:
    cluster.create(cron_job("tick"))
    advances = cluster.repeat(1, lambda _: cluster.advance(f"{hours}h"), each=hours)
    expect_hours_run(cluster, "tick", hours * advances)


@row("A CronJob's run in an advance over N runs", 48)
def cron_runs(cluster: Cluster, size: int) -> None:
    cluster.up()
    cluster.create(cron_job("tick"))
    with cluster.measuring(size):
        cluster.advance(f"{size}h")
    expect_hours_run(cluster, "tick", size)


@row("A run of one of N CronJobs", 30)
def cron_jobs(cluster: Cluster, size: int) -> None:
    cluster.up()
    cluster.load(cron_job(f"c{n}") for n in range(size))
    advances = cluster.repeat(1, lambda _: cluster.advance("1h"), each=size)
    expect("complete Jobs", cluster.count(JOBS, lambda each: each["status"].get("succeeded")), advances * size)


@row("A CronJob's run in an advance among N nodes", 30)
def advance_nodes(cluster: Cluster, size: int) -> None:
    """The advance is long, so that this measures its pauses. The heartbeats at its end are the next row."""
    cluster.up(nodes=size)
    measure_hourly_runs(cluster, hours=240)
    expect("ready nodes", cluster.count("/api/v1/nodes", is_ready), size)


@row("A node's heartbeats in an advance, of N nodes", 30)
def advance_heartbeats(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=size)
    cluster.repeat(1, lambda _: cluster.advance("12h"), each=size)
    expect("ready nodes", cluster.count("/api/v1/nodes", is_ready), size)


@row("A CronJob's run in an advance among N running pods", 200)
def advance_pods(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=30)
    cluster.create(workload("Deployment", "web", replicas=size))
    cluster.advance("2h")
    measure_hourly_runs(cluster, hours=12)
    expect("ready pods", cluster.count(PODS, is_ready), size)


@row("An advance of N days, with objects that are stuck", 10)
def advance_stuck(cluster: Cluster, size: int) -> None:
    held = config_map("held", "ending")
    held["metadata"]["finalizers"] = ["example.com/never"]
    refused = workload("Deployment", "refused")
    refused["metadata"]["namespace"] = "full"
    unmounted = pod("unmounted", volumes=[{"name": "config", "configMap": {"name": "none"}}])
    unmounted["spec"]["containers"][0]["volumeMounts"] = [{"name": "config", "mountPath": "/config"}]
    cluster.up()
    cluster.load([held, quota("full", pods="0"), unmounted, pod("large", containers=containers(cpu="100"))])
    cluster.create(refused)
    cluster.delete(namespace("ending"))
    cluster.advance("1d")
    cluster.repeat(1, lambda _: cluster.advance(f"{size}d"))
    expect("the namespace", cluster.get(namespace("ending"))["status"]["phase"], "Terminating")
    expect("pending pods", cluster.count("/api/v1/pods", lambda each: each["status"]["phase"] == "Pending"), 2)


@row("A pod's first ten minutes of crashing, among N", 20)
def crash_loops(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size))
    cluster.command("pod", "rule", "--image=web", "exit-code=1")
    cluster.create(workload("Deployment", "web", replicas=size))
    with cluster.measuring(size):
        cluster.advance("10m")
    restarted = cluster.count(PODS, lambda each: each["status"]["containerStatuses"][0]["restartCount"] >= 5)
    expect("pods with five restarts", restarted, size)


@row("A finished Job that expires at a time of its own, of N", 50)
def job_expiry(cluster: Cluster, size: int) -> None:
    cluster.up()
    cluster.load(job(f"j{n}", ttlSecondsAfterFinished=600 + n) for n in range(size))
    with cluster.measuring(size):
        cluster.advance("30m")
    expect("Jobs and pods left", cluster.count(JOBS) + cluster.count(PODS), 0)
