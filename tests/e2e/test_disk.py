"""The API server and its disk: syncs, a full one, bad folders, and kills during the first start."""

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
from harness.bare import CONFIG_MAPS, Bare, command, files
from harness.programs import Processes, attempt, built, installed, refused, run
from harness.waiting import eventually

from tools.robustness.connection import Refused


def noise(seed: int, length: int) -> str:
    return base64.b64encode(Random(seed).randbytes(length)).decode()[:length]


def test_what_was_synced_before_a_reply_began_holds_the_write(processes: Processes, tmp_path: Path) -> None:
    log, data = tmp_path / "strace", tmp_path / "traced/data"
    server = Bare(processes, data.parent, under=(installed("strace"), *power_cut.FLAGS, "-o", log))
    first_stamp, moments = (data / "stamp").read_bytes(), []
    # This gets the handshake and its tickets out of the way: whatever is sent from now on is a reply.
    server.texts()
    wanted = {"small": noise(1, 100), "large": noise(2, (1 << 20) - 10)}
    for name, text in wanted.items():
        moments.append(time.time())
        server.put(name, text)
    moments.append(time.time())
    server.rest.call("DELETE", f"{CONFIG_MAPS}/large")
    server.process.kill()
    eventually("the trace is whole", lambda: "+++ killed" in log.read_text()[-200:])

    trace = list(power_cut.calls(log))
    sent = [each for each in trace if re.match(r"\d+<TCP:", each.arguments)]
    replies = [next(each for each in sent if each.at > moment).began for moment in moments]

    def after_a_cut(trace: list[power_cut.Call], line: int) -> dict[str, str]:
        survivor = tmp_path / f"cut-{len(processes.started)}/data"
        shutil.copytree(data, survivor, ignore=shutil.ignore_patterns("blobs"))
        (survivor / "stamp").write_bytes(first_stamp)
        for name in ("sled/db", "journal"):
            (survivor / name).write_bytes(power_cut.synced(trace, data / name, line))
        return Bare(processes, survivor.parent).texts()

    small = {"small": wanted["small"]}
    assert [after_a_cut(trace, line) for line in replies] == [small, wanted, small]
    # The small write goes to the journal, and the large one to sled. Neither survives without its sync.
    for moment, reply, left in zip(moments, replies, [{}, small], strict=False):
        unsynced = [each for each in trace if not (each.name.endswith("sync") and each.at > moment)]
        assert after_a_cut(unsynced, reply) == left


@pytest.fixture
def small_disk(processes: Processes, tmp_path: Path) -> Path:
    """8 MiB, mounted where one process alone sees it, so that it goes with that process."""
    (point := tmp_path / "disk").mkdir()
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    script = 'mount -t tmpfs -o size=8m small "$0" && echo mounted'
    if (tried := attempt(*mount, script, point)).returncode:
        pytest.skip(f"cannot mount a small disk: {tried.stderr}")
    holder = processes.start("disk", *mount, f"{script} && exec sleep 3600", point)
    holder.prints("mounted")
    return Path(f"/proc/{holder.child.pid}/root{point}")


def health(server: Bare) -> list[int | str]:
    """The codes of /readyz, /healthz and /livez, and what gRPC's health service says."""
    address, authority = server.credentials.address, server.credentials.authority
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
    dir, kept = small_disk / "cluster", {}
    server = Bare(processes, dir)
    with pytest.raises(Refused, match="500 .*the write was not stored.*No space left on device"):
        for number in range(1000):
            kept[f"n{number}"] = server.put(f"n{number}", noise(number, 20_000))["data"]["text"]
    with pytest.raises(Refused, match="No space left on device"):
        server.put("small")
    assert kept and server.texts() == kept
    assert health(server) == [500, 500, 200, "NOT_SERVING"]
    assert next(server.rest.events(f"{CONFIG_MAPS}?watch=true"))["type"] == "ADDED"
    server.process.kill()

    assert "No space left on device" in refused(*command(dir))
    ballast.unlink()
    server = Bare(processes, dir)
    server.put("afterwards")
    assert health(server) == [200, 200, 200, "SERVING"]
    assert server.texts().items() >= kept.items() and "small" not in server.texts()


def test_a_restore_that_runs_out_of_room_leaves_nothing(processes: Processes, tmp_path: Path, small_disk: Path) -> None:
    server = Bare(processes, tmp_path / "old")
    server.put("large", noise(1, 1_000_000))
    run(built("coracle"), "backup", tmp_path / "backup", f"--kubeconfig={server.kubeconfig}")
    (small_disk / "ballast").write_bytes(bytes(7 << 20))
    assert "No space left" in refused(built("coracle"), "restore", tmp_path / "backup", f"--dir={small_disk}/new")
    assert not list((small_disk / "new").iterdir())


def test_a_folder_that_cannot_be_used_is_named_and_left_as_it_was(processes: Processes, tmp_path: Path) -> None:
    server = Bare(processes, dir := tmp_path / "cluster")
    server.put("kept", "text")
    assert f"{dir}/data is in use" in refused(*command(dir))
    assert server.process.stop() == 0
    # It would put back all that is cut off below, and a folder that was stopped cleanly has no need of it.
    (dir / "data/journal").write_bytes(b"")
    for name, harm, complaint in [
        ("data/sled/db", lambda whole: whole[: len(whole) // 2], "is damaged"),
        ("data/stamp", lambda _: b"coracle-store 99\n", "has format 99, which needs a newer Coracle"),
    ]:
        whole = (dir / name).read_bytes()
        (dir / name).write_bytes(harm(whole))
        harmed = files(dir)
        assert f"{dir}/data {complaint}" in refused(*command(dir))
        assert files(dir) == harmed
        (dir / name).write_bytes(whole)
    assert Bare(processes, dir).texts() == {"kept": "text"}


@pytest.mark.parametrize("call", ["/^mkdir", "/^f?chmod", "/^rename", "write", "pwrite64", "fsync", "fdatasync"])
def test_a_kill_before_any_such_call_of_the_first_start_leaves_a_folder_that_starts(
    processes: Processes, tmp_path: Path, call: str
) -> None:
    def has_ended_or_is_ready() -> bool:
        return first.child.poll() is not None or (dir / "kubeconfig").exists()

    for count in itertools.count(1):
        dir = tmp_path / f"{count}"
        kill = ["-D", "-f", "-o", "/dev/null", "-e", f"trace={call}", "-e", f"inject={call}:signal=KILL:when={count}"]
        first = processes.start("first", installed("strace"), *kill, *command(dir))
        eventually("the first start is over", has_ended_or_is_ready)
        assert first.stop(signal.SIGKILL) == -signal.SIGKILL
        if (dir / "kubeconfig").exists():
            break
        server = Bare(processes, dir)
        server.put("works")
        server.process.kill()
    print(f"killed at {count - 1} points")
    assert count > 1
