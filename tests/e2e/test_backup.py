"""`coracle backup`, and `coracle restore` of a backup."""

import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event

import pytest
from harness.api_server import CONFIG_MAPS, ApiServer, command, files
from harness.cluster import Cluster
from harness.programs import Processes, installed, run, run_failing, try_run
from harness.waiting import eventually

from tools.launcher import Argument, built, free_port
from tools.robustness.connection import Credentials, Json, RequestError
from tools.robustness.rest import RestClient

SAMPLE = Path(__file__).with_name("samples") / "format-1.backup"
ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"


def coracle(*arguments: Argument) -> list[Argument]:
    return [built("coracle"), *arguments]


def account_token(rest: RestClient) -> str:
    rest.call("POST", ACCOUNTS, {"metadata": {"name": "robot"}})
    return str(rest.call("POST", f"{ACCOUNTS}/robot/token", {"spec": {}})["status"]["token"])


def who(address: str, credentials: Credentials) -> str:
    review = RestClient(address, credentials).call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return str(review["status"]["userInfo"]["username"])


def revision(of: Json) -> int:
    return int(of["metadata"]["resourceVersion"])


def test_old_clients_carry_on_with_a_restored_cluster(processes: Processes, tmp_path: Path) -> None:
    old = ApiServer(processes, tmp_path / "old")
    file = tmp_path / "backup"
    old.put("kept", "é\n" * 300_000)
    robot = replace(old.credentials, token=account_token(old.rest))
    before = old.rest.call("GET", CONFIG_MAPS)["items"]
    run(*coracle("backup", file, f"--kubeconfig={old.kubeconfig}"))
    seen = revision(old.put("lost"))

    for name in ("restored", "restored again"):
        run(*coracle("restore", file, f"--dir={tmp_path / name}"))
        new = ApiServer(processes, tmp_path / name)
        rest = RestClient(new.credentials.address, old.credentials)
        listed = rest.call("GET", CONFIG_MAPS)
        assert listed["items"] == before and revision(listed) > seen
        assert who(new.credentials.address, robot) == "system:serviceaccount:default:robot"
        for path in (CONFIG_MAPS, "/api/v1/pods"):
            with pytest.raises(RequestError, match="410"):
                next(
                    RestClient(new.credentials.address, old.credentials).events(
                        f"{path}?watch=true&resourceVersion={seen}"
                    )
                )
        seen = revision(new.put("newer"))
        assert (
            revision(next(rest.events(f"{CONFIG_MAPS}?watch=true&resourceVersion={revision(listed)}"))["object"])
            == seen
        )


def test_a_backup_under_writes_is_of_one_moment(processes: Processes, tmp_path: Path) -> None:
    old = ApiServer(processes, tmp_path / "old")
    done = Event()
    old.put("first", "0")
    for number in range(8):
        old.put(f"in-between-{number}", "x" * 1_000_000)
    old.put("second", "0")

    def count_in_both() -> None:
        for number in range(1, 1_000_000):
            for name in ("first", "second"):
                old.rest.call("PATCH", f"{CONFIG_MAPS}/{name}", {"data": {"text": str(number)}})
            if done.is_set():
                return

    with ThreadPoolExecutor() as threads:
        counting = threads.submit(count_in_both)
        taken = subprocess.run(coracle("backup", "-", f"--kubeconfig={old.kubeconfig}"), capture_output=True)
        done.set()
        counting.result()
    subprocess.run(coracle("restore", "-", f"--dir={tmp_path / 'new'}"), input=taken.stdout, check=True)
    at = int(re.findall(rb"at revision (\d+)", taken.stderr)[0])
    then = old.rest.call("GET", f"{CONFIG_MAPS}?resourceVersion={at}&resourceVersionMatch=Exact")["items"]
    assert ApiServer(processes, tmp_path / "new").rest.call("GET", CONFIG_MAPS)["items"] == then


def test_pods_run_on_in_a_restored_cluster(new_cluster: Cluster, tmp_path: Path) -> None:
    def pods() -> set[tuple[str, str]]:
        return {(pod["metadata"]["uid"], pod["status"]["podIP"]) for pod in kubectl.items("pods")}

    kubectl = new_cluster.up().kubectl
    kubectl.apply("web.yaml")
    kubectl.wait_for_rollout("deployment/web")
    before = pods()
    run(*coracle("backup", tmp_path / "backup"), env=kubectl.env)
    new_cluster.server.kill()
    new_cluster.dir.rename(tmp_path / "lost")
    run(*coracle("restore", tmp_path / "backup", f"--dir={new_cluster.dir}"))
    new_cluster.start_server()
    kubectl("scale", "deployment/web", "--replicas=9")
    kubectl.wait("jsonpath={.status.readyReplicas}=9", "deployment/web")
    assert pods() > before


def test_a_cluster_moves_to_etcd_and_back(processes: Processes, tmp_path: Path) -> None:
    url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    addresses = [f"--listen-client-urls={url}", f"--advertise-client-urls={url}", f"--listen-peer-urls={peer}"]
    addresses += [f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"]
    processes.start("etcd", installed("etcd"), f"--data-dir={tmp_path / 'etcd'}", *addresses)
    etcd = f"--etcd-servers={url}"
    file = tmp_path / "backup"
    first = ApiServer(processes, tmp_path / "first")
    # As JSON, this is larger than a value in etcd may be.
    first.put("large", "\n" * 900_000)
    for number in range(130):
        first.put(f"small-{number}")
    before = first.rest.call("GET", CONFIG_MAPS)

    run(*coracle("backup", file, f"--kubeconfig={first.kubeconfig}"))
    run(*coracle("restore", file, etcd))
    assert "the prefix /coracle/ in etcd is not empty" in run_failing(*coracle("restore", file, etcd))
    second = ApiServer(processes, tmp_path / "second", etcd)
    rest = RestClient(second.credentials.address, first.credentials)
    assert rest.call("GET", CONFIG_MAPS)["items"] == before["items"]
    with pytest.raises(RequestError, match="410"):
        next(rest.events(f"{CONFIG_MAPS}?watch=true&resourceVersion={revision(before)}"))
    added = second.put("written-in-etcd")

    run(*coracle("backup", file, f"--kubeconfig={second.kubeconfig}"))
    run(*coracle("restore", file, f"--dir={tmp_path / 'third'}"))
    after = ApiServer(processes, tmp_path / "third").rest.call("GET", CONFIG_MAPS)
    assert after["items"][:-1] == before["items"] and after["items"][-1]["metadata"] == added["metadata"]
    assert revision(before) < revision(added) < revision(after)


def test_no_role_grants_a_backup_and_a_failure_keeps_the_last_one(processes: Processes, tmp_path: Path) -> None:
    server = ApiServer(processes, tmp_path / "cluster")
    file = tmp_path / "backups/last"
    file.parent.mkdir()
    file.write_text("the last backup")
    subject = {"kind": "ServiceAccount", "namespace": "default", "name": "robot"}
    role = {"kind": "ClusterRole", "name": "cluster-admin"}
    binding = {"metadata": {"name": "robot"}, "subjects": [subject], "roleRef": role}
    server.rest.call("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)
    for token, message in {account_token(server.rest): "only members of system:masters", "x": "Unauthorized"}.items():
        (tmp_path / "other").write_text(server.kubeconfig.read_text().replace(server.credentials.token, token))
        assert message in run_failing(*coracle("backup", file, f"--kubeconfig={tmp_path / 'other'}"))
    server.process.kill()
    assert server.credentials.address in run_failing(*coracle("backup", file, f"--kubeconfig={server.kubeconfig}"))
    assert files(file.parent) == {file: b"the last backup"}


def test_a_bad_file_or_target_is_named_and_nothing_is_made(tmp_path: Path) -> None:
    whole = SAMPLE.read_bytes()
    file = tmp_path / "file"
    dir = tmp_path / "cluster"
    for contents, message in [
        (whole[:-1], "it is cut short"),
        (whole[:5000] + b"?" + whole[5001:], "it is damaged near byte"),
        (whole.replace(b"coracle-backup 1", b"coracle-backup 2"), "it has format 2, which needs a newer Coracle"),
        (b'{"kind": "List"}', "it is not a Coracle backup"),
        (b"", "it is not a Coracle backup"),
    ]:
        file.write_bytes(contents)
        assert f"{file}: {message}" in run_failing(*coracle("restore", file, f"--dir={dir}"))
        assert not dir.exists()
    assert "with --dir" in run_failing(*coracle("restore", SAMPLE))
    assert f"{tmp_path} is not empty" in run_failing(*coracle("restore", SAMPLE, f"--dir={tmp_path}"))
    assert files(tmp_path) == {file: b""}


@pytest.mark.parametrize("call", ["fdatasync:when=3", "/^rename:when=1"])
def test_a_restore_that_is_killed_does_not_start(tmp_path: Path, call: str) -> None:
    kill = [installed("strace"), "-f", "-o", "/dev/null", "-e", f"inject={call}:signal=KILL"]
    assert try_run(*kill, *coracle("restore", SAMPLE, f"--dir={tmp_path}")).returncode == -signal.SIGKILL
    assert f"a restore into {tmp_path} has not finished" in run_failing(*command(tmp_path))


def test_a_backup_of_format_1_is_restored(processes: Processes, tmp_path: Path) -> None:
    """The sample was written by the first release with backups, and is never regenerated."""
    run(*coracle("restore", SAMPLE, f"--dir={tmp_path / 'cluster'}"))
    [kept] = ApiServer(processes, tmp_path / "cluster").rest.call("GET", CONFIG_MAPS)["items"]
    assert (kept["metadata"]["uid"], revision(kept), kept["data"]) == (
        "aba766fd-c803-4e68-9149-4de0adc5ebad",
        60,
        {"text": "hello"},
    )


def test_keys_and_tokens_are_for_their_owner_and_in_no_log(
    new_cluster: Cluster, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("RUST_LOG", "trace")
    file = tmp_path / "backup"
    restored = tmp_path / "restored"
    umask = os.umask(0)
    try:
        new_cluster.server_command = (built("coracle-apiserver"),)
        new_cluster.start_server()
        new_cluster.start_agent("node01")
        eventually("the agent has called", lambda: new_cluster.kubectl.names("nodes"))
        admin = Credentials.read(new_cluster.kubeconfig)
        robot = account_token(RestClient(admin.address, admin))
        who(admin.address, replace(admin, token=robot))
        commands = [("backup", file, f"--kubeconfig={new_cluster.kubeconfig}"), ("restore", file, f"--dir={restored}")]
        for arguments in commands:
            assert new_cluster.processes.start(arguments[0], *coracle(*arguments)).wait() == 0
    finally:
        os.umask(umask)

    private = [file, new_cluster.dir, *new_cluster.dir.rglob("*"), restored, *restored.rglob("*")]
    assert [path for path in private if path.stat().st_mode & 0o077] == []
    stored = json.loads((new_cluster.dir / "credentials.json").read_text())
    secrets = [stored["tokenSecret"], stored["authorityKey"].splitlines()[2], robot]
    secrets += [Credentials.read(path).token for path in new_cluster.dir.glob("*kubeconfig")]
    logs = {process.log.name: process.output() for process in new_cluster.processes.started}
    assert "TRACE" in logs["0-server.log"] and "sending a backup" in logs["0-server.log"]
    assert [name for name, log in logs.items() if any(secret[-30:] in log for secret in secrets)] == []
