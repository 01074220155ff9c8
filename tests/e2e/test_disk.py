"""The API server and its disk: syncs, a full disk, damaged folders, and kills during the first start."""

import base64
import itertools
import re
import shutil
import signal
import ssl
import time
from http.client import HTTPSConnection
from pathlib import Path
from random import Random

import grpc
import pytest
from harness import power_cut
from harness.api_server import CONFIG_MAPS, ApiServer, command, files
from harness.programs import Processes, installed, run, run_failing, try_run
from harness.waiting import eventually

from tools.launcher import built
from tools.robustness.connection import RequestError


def random_text(seed: int, length: int) -> str:
    return base64.b64encode(Random(seed).randbytes(length)).decode()[:length]


def test_a_write_is_synced_before_its_reply_is_sent(processes: Processes, tmp_path: Path) -> None:
    log = tmp_path / "strace"
    data = tmp_path / "traced/data"
    server = ApiServer(processes, data.parent, under=(installed("strace"), *power_cut.FLAGS, "-o", log))
    first_stamp = (data / "stamp").read_bytes()
    moments = []
    # This gets the handshake and its tickets out of the way: whatever is sent from now on is a reply.
    server.texts()
    wanted = {"small": random_text(1, 100), "large": random_text(2, (1 << 20) - 10)}
    for name, text in wanted.items():
        moments.append(time.time())
        server.put(name, text)
    moments.append(time.time())
    server.rest.call("DELETE", f"{CONFIG_MAPS}/large")
    server.process.kill()
    eventually("the trace is complete", lambda: "+++ killed" in log.read_text()[-200:])

    trace = list(power_cut.calls(log))
    sent = [each for each in trace if re.match(r"\d+<TCP:", each.arguments)]
    replies = [next(each for each in sent if each.at > moment).began for moment in moments]

    def after_a_cut(trace: list[power_cut.Call], line: int) -> dict[str, str]:
        survivor = tmp_path / f"cut-{len(processes.started)}/data"
        shutil.copytree(data, survivor, ignore=shutil.ignore_patterns("blobs"))
        (survivor / "stamp").write_bytes(first_stamp)
        for name in ("sled/db", "journal"):
            (survivor / name).write_bytes(power_cut.synced(trace, data / name, line))
        return ApiServer(processes, survivor.parent).texts()

    small = {"small": wanted["small"]}
    assert [after_a_cut(trace, line) for line in replies] == [small, wanted, small]
    # The small write goes to the write-ahead log, and the large one to sled. Neither survives without its sync.
    for moment, reply, left in zip(moments, replies, [{}, small], strict=False):
        unsynced = [each for each in trace if not (each.name.endswith("sync") and each.at > moment)]
        assert after_a_cut(unsynced, reply) == left


@pytest.fixture
def small_disk(processes: Processes, tmp_path: Path) -> Path:
    """An 8 MiB file system in one process's mount namespace, so that it disappears with that process."""
    (point := tmp_path / "disk").mkdir()
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    script = 'mount -t tmpfs -o size=8m small "$0" && echo mounted'
    if (tried := try_run(*mount, script, point)).returncode:
        pytest.skip(f"cannot mount a small disk: {tried.stderr}")
    holder = processes.start("disk", *mount, f"{script} && exec sleep 3600", point)
    holder.wait_for_output("mounted")
    return Path(f"/proc/{holder.child.pid}/root{point}")


def health(server: ApiServer) -> list[int | str]:
    """The codes of /readyz, /healthz and /livez, and what gRPC's health service says."""
    address = server.credentials.address
    authority = server.credentials.authority
    answers: list[int | str] = []
    for path in ("/readyz", "/healthz", "/livez"):
        connection = HTTPSConnection(address, context=ssl.create_default_context(cadata=authority), timeout=60)
        connection.request("GET", path)
        answers.append(connection.getresponse().status)
    trust = grpc.ssl_channel_credentials(authority.encode())
    with grpc.secure_channel(address, trust, [("grpc.enable_http_proxy", 0)]) as channel:
        answer = channel.unary_unary("/grpc.health.v1.Health/Check")(b"", 60)
    return [*answers, {b"\x08\x01": "SERVING", b"\x08\x02": "NOT_SERVING"}[answer]]


def test_a_full_disk_refuses_writes_serves_reads_and_loses_nothing(processes: Processes, small_disk: Path) -> None:
    (ballast := small_disk / "ballast").write_bytes(bytes(6 << 20))
    dir = small_disk / "cluster"
    kept = {}
    server = ApiServer(processes, dir)
    with pytest.raises(RequestError, match="500 .*the write was not stored.*No space left on device"):
        for number in range(1000):
            kept[f"n{number}"] = server.put(f"n{number}", random_text(number, 20_000))["data"]["text"]
    with pytest.raises(RequestError, match="No space left on device"):
        server.put("small")
    assert kept and server.texts() == kept
    assert health(server) == [500, 500, 200, "NOT_SERVING"]
    assert next(server.rest.events(f"{CONFIG_MAPS}?watch=true"))["type"] == "ADDED"
    server.process.kill()

    assert "No space left on device" in run_failing(*command(dir))
    ballast.unlink()
    server = ApiServer(processes, dir)
    server.put("afterwards")
    assert health(server) == [200, 200, 200, "SERVING"]
    assert server.texts().items() >= kept.items() and "small" not in server.texts()


def test_a_restore_that_runs_out_of_room_leaves_nothing(processes: Processes, tmp_path: Path, small_disk: Path) -> None:
    server = ApiServer(processes, tmp_path / "old")
    server.put("large", random_text(1, 1_000_000))
    run(built("coracle"), "backup", tmp_path / "backup", f"--kubeconfig={server.kubeconfig}")
    (small_disk / "ballast").write_bytes(bytes(7 << 20))
    assert "No space left" in run_failing(built("coracle"), "restore", tmp_path / "backup", f"--dir={small_disk}/new")
    assert not list((small_disk / "new").iterdir())


def test_a_folder_that_cannot_be_used_is_named_and_left_as_it_was(processes: Processes, tmp_path: Path) -> None:
    server = ApiServer(processes, dir := tmp_path / "cluster")
    server.put("kept", "text")
    assert f"{dir}/data is in use" in run_failing(*command(dir))
    assert server.process.stop() == 0
    # Empty the write-ahead log, which would otherwise repair the damage below. After a clean stop it is not needed.
    (dir / "data/journal").write_bytes(b"")
    for name, damage, message in [
        ("data/sled/db", lambda whole: whole[: len(whole) // 2], "is damaged"),
        ("data/stamp", lambda _: b"coracle-store 99\n", "has format 99, which needs a newer Coracle"),
    ]:
        whole = (dir / name).read_bytes()
        (dir / name).write_bytes(damage(whole))
        damaged = files(dir)
        assert f"{dir}/data {message}" in run_failing(*command(dir))
        assert files(dir) == damaged
        (dir / name).write_bytes(whole)
    assert ApiServer(processes, dir).texts() == {"kept": "text"}


@pytest.mark.parametrize("call", ["/^mkdir", "/^f?chmod", "/^rename", "write", "pwrite64", "fsync", "fdatasync"])
def test_a_folder_is_usable_after_a_kill_at_any_system_call_of_the_first_start(
    processes: Processes, tmp_path: Path, call: str
) -> None:
    def has_ended_or_is_ready() -> bool:
        return first.child.poll() is not None or (dir / "kubeconfig").exists()

    # The first calls create the folder, and each is tried. Later ones repeat the steps of a commit, and are sampled.
    counts = itertools.chain(range(1, 16), (round(16 * 1.3**step) for step in itertools.count()))
    for count in counts:
        dir = tmp_path / f"{count}"
        kill = ["-D", "-f", "-o", "/dev/null", "-e", f"trace={call}", "-e", f"inject={call}:signal=KILL:when={count}"]
        first = processes.start("first", installed("strace"), *kill, *command(dir))
        eventually("the first start is over", has_ended_or_is_ready)
        assert first.stop(signal.SIGKILL) == -signal.SIGKILL
        if (dir / "kubeconfig").exists():
            break
        server = ApiServer(processes, dir)
        server.put("works")
        server.process.kill()
    assert count > 1
