"""Logs, exec, attach and port-forward on real containers, through kubectl and a plain WebSocket."""

import asyncio
import base64
import json
import os
import random
import re
import signal
import socket
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import pytest
from harness.docker import IDLE, Pods, one_node
from harness.kubectl import Object, is_ready
from harness.programs import Processes, try_run
from harness.terminal import on_terminal, resize
from harness.waiting import TIMEOUT_SECONDS, eventually

ECHO = f"echo one; echo two; nc -ll -p 7000 -e cat & httpd -p 127.0.0.1:8080 -h /tmp; {IDLE}"
PODS = "api/v1/namespaces/default/pods"
V4, V4_BASE64 = "v4.channel.k8s.io", "v4.base64.channel.k8s.io"
# This is several times a session's flow-control window.
PAYLOAD = random.Random(1).randbytes(1 << 20)

transports = pytest.mark.parametrize("websockets", ["true", "false"], ids=["websocket", "spdy"])


@pytest.fixture(scope="module")
def pods(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pods]:
    with one_node(tmp_path_factory.mktemp("streams")) as pods:
        pods.create("main", pods.container(ECHO))
        pods.kubectl.wait_for_ready_pod("main")
        yield pods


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
    kubectl.wait_for_ready_pod("crash")
    following = processes.start("logs", kubectl.program, "logs", "--follow", "crash", env=kubectl.env)
    following.wait_for_output("waiting")
    kubectl.succeeds("exec", "crash", "--", "touch", "/tmp/go")
    assert (following.wait(), following.output()) == (0, "waiting\nbye\n")
    eventually("it runs again", lambda: pods.status("crash")["restartCount"] == 1)
    assert kubectl("logs", "crash", "--previous") == "waiting\nbye\n"


@pytest.mark.parametrize("tty", [False, True])
def test_a_log_has_whole_lines_of_the_bytes_that_were_written(pods: Pods, tty: bool) -> None:
    name, end = ("tty", b"\r\n") if tty else ("long", b"\n")
    # Docker splits a line every 16 KiB, which here is within a character. Its decoder takes 0x01 for a frame.
    lines = [b"\1prompt", b"x" * 40000] if tty else [b"caf\xe9", "€".encode() * 13000]
    first, count, unit = (r"\001prompt", 40000, "x") if tty else (r"caf\351", 13000, "€")
    script = rf"printf '{first}\n'; yes {unit} | head -n {count} | tr -d '\n'; echo; {IDLE}"
    pods.create(name, pods.container(script, tty=tty))
    pods.kubectl.wait_for_ready_pod(name)

    def log(*flags: str) -> bytes:
        command = (pods.kubectl.program, "logs", name, *flags)
        return subprocess.check_output(command, env=os.environ | pods.kubectl.env, timeout=TIMEOUT_SECONDS)

    eventually("both lines are logged", lambda: log() == end.join([*lines, b""]))
    assert log("--tail=1") == lines[1] + end
    assert log("--tail=3") == log()
    assert [line.split(b"Z ", 1)[1] for line in log("--timestamps").splitlines()] == lines


@transports
def test_a_command_that_cannot_run_is_an_error_and_not_output(pods: Pods, websockets: str) -> None:
    pods.create("stuck", pods.container(image="absent", imagePullPolicy="Never"))
    pods.wait_for_state("stuck", "waiting", "ErrImageNeverPull")
    for pod, why in (("main", "executable file not found"), ("stuck", "unable to upgrade connection: container not")):
        done = try_run(pods.kubectl.program, "exec", pod, "--", "absent", env=using(pods, websockets))
        assert (done.returncode, done.stdout) == (1, "") and why in done.stderr


@transports
def test_exec_carries_input_both_outputs_and_the_exit_code(pods: Pods, websockets: str) -> None:
    command = (pods.kubectl.program, "exec", "--stdin", "main", "--", "sh", "-c", "cat; echo oops >&2; exit 7")
    env = os.environ | using(pods, websockets)
    done = subprocess.run(command, env=env, input=PAYLOAD, capture_output=True, timeout=TIMEOUT_SECONDS)
    assert (done.returncode, done.stderr) == (7, b"oops\ncommand terminated with exit code 7\n")
    assert done.stdout == PAYLOAD


@transports
def test_a_terminal_follows_its_window(pods: Pods, websockets: str) -> None:
    script = r"""printf '\001'; while stty size; [ "$(stty size)" != '50 132' ]; do sleep 0.2; done"""
    command = (pods.kubectl.program, "exec", "-it", "main", "--", "sh", "-c", script)
    with on_terminal(*command, env=using(pods, websockets)) as terminal:
        terminal.wait_for(b"30 100\r\n")
        resize(terminal.descriptor, 50, 132)
        terminal.child.send_signal(signal.SIGWINCH)
        assert terminal.wait() == 0


@transports
def test_attach_closes_the_input_only_of_a_container_with_stdin_once(pods: Pods, websockets: str) -> None:
    name = f"reader-{websockets}"
    once = pods.container("cat; echo done >&2", "once", stdin=True, stdinOnce=True)
    pods.create(name, pods.container("cat", stdin=True), once, restartPolicy="Never")
    pods.kubectl.wait_for_ready_pod(name)
    attach = (pods.kubectl.program, "attach", "--quiet", "--stdin", name)

    for line in ("one\n", "two\n"):
        assert try_run(*attach, "--container=main", env=using(pods, websockets), stdin=line).returncode == 0
    eventually("both lines arrive", lambda: pods.kubectl("logs", name, "--container=main") == "one\ntwo\n")
    done = try_run(*attach, "--container=once", env=using(pods, websockets), stdin="three\n")
    assert (done.returncode, done.stdout, done.stderr) == (0, "three\n", "done\n")


def test_a_debug_container_has_a_terminal_sees_its_target_and_runs_once(pods: Pods) -> None:
    kubectl = pods.kubectl
    debug = ("debug", "main", f"--image={pods.image}", "--image-pull-policy=Never")

    def state(name: str) -> Object:
        statuses = kubectl.get("pod", "main")["status"].get("ephemeralContainerStatuses", [])
        return next((each["state"] for each in statuses if each["name"] == name), {})

    kubectl(*debug, "--container=root", "--profile=sysadmin")
    assert "--allow-privileged" in eventually("it is refused", lambda: state("root").get("waiting", {}).get("message"))

    script = r"""until [ "$(stty size)" = '30 100' ]; do sleep 0.1; done; printf '\001'; ps; read code; exit $code"""
    options = ("-it", "--container=shell", "--target=main", "--profile=baseline", "--", "sh", "-c", script)
    with on_terminal(kubectl.program, *debug, *options, env=kubectl.env) as terminal:
        terminal.wait_for(b"\x01PID")
        terminal.wait_for(b"httpd")
        terminal.type(b"3\r")
        assert terminal.wait() == 0
    assert eventually("it has exited", lambda: state("shell").get("terminated"))["exitCode"] == 3
    assert "httpd" in kubectl("logs", "main", "--container=shell")
    assert is_ready(kubectl.get("pod", "main"))


def test_top_shows_the_memory_that_a_container_holds(pods: Pods) -> None:
    pods.create("holder", pods.container(f"head -c 20971520 /dev/zero >/dev/shm/held; {IDLE}"))
    command = (pods.kubectl.program, "top", "pod", "holder", "--no-headers")
    eventually("it holds 20 MiB", lambda: re.search(r"\s2\dMi\b", try_run(*command, env=pods.kubectl.env).stdout))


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
    echo, web, closed = (int(forward.wait_for_output(rf"127\.0\.0\.1:(\d+) -> {port}$")[1]) for port in (7000, 8080, 9))
    with socket.create_connection(("127.0.0.1", echo), TIMEOUT_SECONDS) as first:
        first.sendall(b"half")
        with socket.create_connection(("127.0.0.1", web), TIMEOUT_SECONDS) as second:
            second.sendall(b"GET /absent HTTP/1.0\r\n\r\n")
            assert b"404 Not Found" in second.makefile("rb").read()
        first.shutdown(socket.SHUT_WR)
        assert first.makefile("rb").read() == b"half"
    with socket.create_connection(("127.0.0.1", closed), TIMEOUT_SECONDS):
        forward.wait()
    assert "cannot connect to port 9 of the pod" in forward.output()


def test_each_websocket_protocol_is_served(pods: Pods, processes: Processes) -> None:
    kubectl = pods.kubectl
    proxy = processes.start("proxy", kubectl.program, "proxy", "--port=0", "--reject-paths=^$", env=kubectl.env)
    address = proxy.wait_for_output(r"127\.0\.0\.1:\d+")[0]

    def exchange(route: str, protocol: str, message: bytes | str, count: int | None = None) -> list[bytes | str]:
        """Returns the first `count` messages, or all of them."""

        async def talk() -> list[bytes | str]:
            url = f"http://{address}/{PODS}/main/{route}"
            received = []
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                aiohttp.ClientSession() as client,
                client.ws_connect(url, protocols=protocol.split()) as connection,
            ):
                assert (connection.protocol or "") == protocol
                await (connection.send_str(message) if isinstance(message, str) else connection.send_bytes(message))
                async for each in connection:
                    received.append(each.data)
                    if len(received) == count:
                        break
            return received

        return asyncio.run(talk())

    def text(channel: str, data: bytes) -> str:
        return channel + base64.b64encode(data).decode()

    head = "exec?stdin=True&stdout=True&command=head&command=-n1"
    *output, status = exchange(head, V4, b"\0hi\n")
    assert (output, status[0], json.loads(status[1:])["status"]) == ([b"\1", b"\1hi\n"], 3, "Success")
    assert exchange(head, V4_BASE64, text("0", b"hi\n")) == ["1", text("1", b"hi\n"), text("3", status[1:])]
    assert exchange(head, "base64.channel.k8s.io", text("0", b"hi\n")) == ["1", text("1", b"hi\n")]
    for protocol in ("channel.k8s.io", ""):
        assert exchange(head, protocol, b"\0hi\n") == output
    failure = exchange("exec?stdout=1&command=false", "channel.k8s.io", b"")
    assert failure == [b"\1", b"\3command terminated with non-zero exit code: 1"]
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        exchange(head, "v9.channel.k8s.io", b"")

    port = struct.pack("<H", 7000)
    forward = "portforward?ports=7000"
    for protocol in (V4, ""):
        assert exchange(forward, protocol, b"\0hi", 3) == [b"\0" + port, b"\1" + port, b"\0hi"]
    assert exchange(forward, V4_BASE64, text("0", b"hi"), 3) == [text("0", port), text("1", port), text("0", b"hi")]

    assert exchange("log?tailLines=1", "binary.k8s.io", b"") == [b"", b"two\n"]
    assert exchange("log?tailLines=1", "base64.binary.k8s.io", b"") == ["", text("", b"two\n")]
