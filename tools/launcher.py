"""Starts programs in the background, and waits for them.

The end-to-end tests, the benchmarks and the robustness checker all start Coracle's programs through this module.
It needs only the standard library.
"""

import atexit
import os
import random
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Argument = str | Path

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(os.environ.get("CORACLE_BIN", ROOT / "target/debug")).resolve()
WAIT_TIMEOUT_SECONDS = 120


class RunError(Exception):
    """The run cannot go on: a program is missing or has exited, or a wait has timed out."""


def built(name: str) -> Path:
    """Returns the path of one of Coracle's programs, in the folder that CORACLE_BIN names."""
    if not (BIN / name).exists():
        raise RunError(f"{BIN / name} is missing: run `cargo build --workspace --bins`, or set CORACLE_BIN")
    return BIN / name


def wait_for(
    description: str, probe: Callable[[], T | None], interval: float = 0.005, timeout: float = WAIT_TIMEOUT_SECONDS
) -> T:
    """Calls `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise RunError(f"timed out after {timeout} s waiting until {description}")
        time.sleep(interval)
    return found


def free_port() -> int:
    """Returns an unused TCP port on loopback, which stays free while its server starts or restarts.

    The port is below the range from which the kernel picks ports. This process also keeps the UDP port of the same
    number until it exits, so no other call returns it, in this process or another.
    """
    while True:
        address = ("127.0.0.1", random.SystemRandom().randrange(20000, 30000))
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        with socket.socket() as probe:
            try:
                reservation.bind(address)
                probe.bind(address)
            except OSError:
                reservation.close()
                continue
        atexit.register(reservation.close)
        return address[1]


def free_ports(count: int) -> list[int]:
    return [free_port() for _ in range(count)]


class Process:
    """A program in the background. Its standard output and standard error are appended to the file `log`."""

    def __init__(self, log: Path, command: Sequence[Argument], env: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("a") as file:
            self.child = subprocess.Popen(
                command, env={**os.environ, **(env or {})}, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def has_exited(self) -> bool:
        return self.child.poll() is not None

    def check_alive(self) -> None:
        """Raises `RunError` with the end of the log if the program has exited."""
        if self.has_exited():
            raise RunError(f"the program of {self.log} exited with {self.child.returncode}:\n{self.output()[-2000:]}")

    def wait_for_output(self, pattern: str) -> re.Match[str]:
        """Waits until the log matches the regular expression. Raises `RunError` if the program exits without that."""

        def probe() -> re.Match[str] | None:
            has_exited = self.has_exited()
            match = re.search(pattern, self.output(), re.MULTILINE)
            if has_exited and not match:
                self.check_alive()
            return match

        return wait_for(f"{self.log.stem} prints {pattern}", probe, 0.1)

    def wait_for_file(self, path: Path, interval: float = 0.02, timeout: float = WAIT_TIMEOUT_SECONDS) -> None:
        """Waits until the file exists. A server writes its kubeconfig last, so that file shows that it is ready."""

        def probe() -> bool:
            self.check_alive()
            return path.exists()

        wait_for(f"{self.log.stem} writes {path}", probe, interval, timeout)

    def wait(self, timeout: float = WAIT_TIMEOUT_SECONDS) -> int:
        """Waits until the program exits, and returns its status."""
        return self.child.wait(timeout)

    def stop(self, how: signal.Signals = signal.SIGTERM, timeout: float = WAIT_TIMEOUT_SECONDS) -> int:
        """Sends the signal, waits until the program exits, and returns its status."""
        self.child.send_signal(how)
        return self.wait(timeout)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def pause(self) -> None:
        self.child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.child.send_signal(signal.SIGCONT)


class ProcessGroup:
    """Programs that are started one by one and killed together. Each has a numbered log in the folder `logs`."""

    def __init__(self, logs: Path) -> None:
        self.logs = logs
        self.started: list[Process] = []

    def start(self, name: str, *command: Argument, env: Mapping[str, str] | None = None) -> Process:
        self.started.append(Process(self.logs / f"{len(self.started)}-{name}.log", command, env))
        return self.started[-1]

    def kill_all(self) -> None:
        for process in reversed(self.started):
            process.kill()
