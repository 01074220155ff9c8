"""Logs, exec and port-forward on real containers, through kubectl and a plain WebSocket."""

import asyncio
import contextlib
import fcntl
import json
import os
import pty
import random
import re
import secrets
import signal
import socket
import struct
import subprocess
import termios
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import pytest
from harness.cluster import Cluster
from harness.docker import IDLE, Pods, free_pod_range, require_docker
from harness.programs import ROOT, Processes, run
from harness.waiting import PATIENCE_SECONDS, eventually

ECHO = f"echo one; echo two; nc -ll -p 7000 -e cat & httpd -p 127.0.0.1:8080 -h /tmp; {IDLE}"
POD = "api/v1/namespaces/default/pods/main"
# Several times what a session may have under way.
PAYLOAD = random.Random(1).randbytes(1 << 20)

transports = pytest.mark.parametrize("websockets", ["true", "false"], ids=["websocket", "spdy"])


@pytest.fixture(scope="module")
def pods(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pods]:
    require_docker()
    image, folder = f"coracle-test-{secrets.token_hex(4)}:local", tmp_path_factory.mktemp("streams")
    run(ROOT / "tools/busybox-image", image)
    cluster = Cluster(Processes(folder), folder)
    try:
        cluster.up("--runtime=docker", "--nodes=1", "--memory", f"--cluster-cidr={free_pod_range()}")
        pods = Pods(cluster.kubectl, image)
        pods.create("main", pods.container(ECHO))
        cluster.kubectl.running("main")
        yield pods
    finally:
        cluster.server.stop()
        cluster.processes.end()
        run("docker", "image", "rm", image)


def using(pods: Pods, websockets: str) -> dict[str, str]:
    flags = {f"KUBECTL_{each}_WEBSOCKETS": websockets for each in ("REMOTE_COMMAND", "PORT_FORWARD")}
    return pods.kubectl.env | flags


def test_logs_are_cut_followed_and_kept_for_the_run_before(pods: Pods, processes: Processes) -> None:
    kubectl = pods.kubectl
    eventually("both lines are logged", lambda: kubectl("logs", "main") == "one\ntwo\n")
    assert re.fullmatch(r"\d{4}-\S+\.\d{9}Z two\n", kubectl("logs", "main", "--tail=1", "--timestamps"))
    assert kubectl("logs", "main", "--limit-bytes=5") == "one\nt"
    assert kubectl("logs", "main", "--since-time=2037-01-01T00:00:00Z") == ""

    pods.create("crash", pods.container("echo waiting; until [ -e /tmp/go ]; do sleep 0.1; done; echo bye >&2; exit 1"))
    kubectl.running("crash")
    following = processes.start("logs", kubectl.program, "logs", "--follow", "crash", env=kubectl.env)
    following.prints("waiting")
    kubectl.succeeds("exec", "crash", "--", "touch", "/tmp/go")
    assert (following.wait(), following.output()) == (0, "waiting\nbye\n")
    eventually("it runs again", lambda: pods.status("crash")["restartCount"] == 1)
    assert kubectl("logs", "crash", "--previous") == "waiting\nbye\n"


@transports
def test_exec_carries_input_both_outputs_and_the_exit_code(pods: Pods, websockets: str) -> None:
    command = (pods.kubectl.program, "exec", "--stdin", "main", "--", "sh", "-c", "cat; echo oops >&2; exit 7")
    env = os.environ | using(pods, websockets)
    done = subprocess.run(command, env=env, input=PAYLOAD, capture_output=True, timeout=PATIENCE_SECONDS)
    assert (done.returncode, done.stderr) == (7, b"oops\ncommand terminated with exit code 7\n")
    assert done.stdout == PAYLOAD


@transports
def test_a_terminal_follows_its_window(pods: Pods, websockets: str) -> None:
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    script = r"""printf '\001'; while stty size; [ "$(stty size)" != '50 132' ]; do sleep 0.2; done"""
    command, seen = (pods.kubectl.program, "exec", "-it", "main", "--", "sh", "-c", script), bytearray()

    def shows(text: bytes) -> bool:
        with contextlib.suppress(BlockingIOError):
            seen.extend(os.read(ours, 4096))
        return text in seen

    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    env = os.environ | using(pods, websockets)
    child = subprocess.Popen(command, env=env, stdin=theirs, stdout=theirs, stderr=theirs)
    try:
        eventually("the first size arrives", lambda: shows(b"30 100\r\n"))
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 50, 132, 0, 0))
        child.send_signal(signal.SIGWINCH)
        assert child.wait(PATIENCE_SECONDS) == 0
    finally:
        child.kill()
        os.close(ours)
        os.close(theirs)


def test_files_are_copied_in_and_out_while_another_session_is_not_read(pods: Pods, tmp_path: Path) -> None:
    kubectl = pods.kubectl
    command = (kubectl.program, "exec", "main", "--", "yes")
    with subprocess.Popen(command, env=os.environ | kubectl.env, stdout=subprocess.PIPE) as stalled:
        try:
            assert stalled.stdout.read(2) == b"y\n"
            (tmp_path / "sent").write_bytes(PAYLOAD)
            kubectl("cp", tmp_path / "sent", "main:/tmp/file")
            kubectl("cp", "main:/tmp/file", tmp_path / "back")
        finally:
            stalled.kill()
    assert (tmp_path / "back").read_bytes() == PAYLOAD


@transports
def test_ports_are_forwarded_to_the_pods_loopback_until_one_is_closed(
    pods: Pods, processes: Processes, websockets: str
) -> None:
    command = (pods.kubectl.program, "port-forward", "--address=127.0.0.1", "main", ":7000", ":8080", ":9")
    forward = processes.start("forward", *command, env=using(pods, websockets))
    echo, web, closed = (int(forward.prints(rf"127\.0\.0\.1:(\d+) -> {port}$")[1]) for port in (7000, 8080, 9))
    with socket.create_connection(("127.0.0.1", echo), PATIENCE_SECONDS) as first:
        first.sendall(b"half")
        with socket.create_connection(("127.0.0.1", web), PATIENCE_SECONDS) as second:
            second.sendall(b"GET /absent HTTP/1.0\r\n\r\n")
            assert b"404 Not Found" in second.makefile("rb").read()
        first.shutdown(socket.SHUT_WR)
        assert first.makefile("rb").read() == b"half"
    with socket.create_connection(("127.0.0.1", closed), PATIENCE_SECONDS):
        forward.wait()
    assert "cannot connect to port 9 of the pod" in forward.output()


def test_the_v4_protocol_runs_a_command_and_forwards_a_port(pods: Pods, processes: Processes) -> None:
    kubectl = pods.kubectl
    proxy = processes.start("proxy", kubectl.program, "proxy", "--port=0", "--reject-paths=^$", env=kubectl.env)
    address = proxy.prints(r"127\.0\.0\.1:\d+")[0]

    async def exchange(route: str, message: bytes, count: int) -> list[bytes]:
        async with (
            aiohttp.ClientSession() as client,
            client.ws_connect(f"http://{address}/{POD}/{route}", protocols=["v4.channel.k8s.io"]) as connection,
        ):
            await connection.send_bytes(message)
            return [await connection.receive_bytes(timeout=PATIENCE_SECONDS) for _ in range(count)]

    *output, status = asyncio.run(exchange("exec?stdin=1&stdout=1&command=head&command=-n1", b"\0hi\n", 3))
    assert (output, status[0], json.loads(status[1:])["status"]) == ([b"\1", b"\1hi\n"], 3, "Success")
    port = struct.pack("<H", 7000)
    assert asyncio.run(exchange("portforward?ports=7000", b"\0hi", 3)) == [b"\0" + port, b"\1" + port, b"\0hi"]
