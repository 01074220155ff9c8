"""Ways to kill, pause and restart API servers. Each server is known by its place among the addresses."""

import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from .connection import Credentials

T = TypeVar("T")

PATIENCE_SECONDS = 120


class Stuck(Exception):
    """The run cannot go on."""


def wait_for(what: str, probe: Callable[[], T | None], pause: float = 0.005) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise Stuck(f"never happened: {what}")
        time.sleep(pause)
    return found


def built(name: str) -> Path:
    program = Path(os.environ.get("CORACLE_BIN", Path(__file__).resolve().parents[2] / "target/debug"), name)
    if not program.exists():
        raise Stuck(f"{program} is missing: run `cargo build --workspace --bins`, or set CORACLE_BIN")
    return program


def free_port() -> int:
    """One below the range of outgoing connections, which could take it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(20000, 30000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


class Servers(Protocol):
    def kill(self, index: int) -> None:
        """Returns once the server is dead."""

    def start(self, index: int) -> None:
        """Need not wait until the server is ready."""

    def pause(self, index: int) -> None: ...

    def resume(self, index: int) -> None: ...

    def check(self) -> None:
        """Raises `Stuck` if a server has ended by itself."""


class Programs:
    """Child processes, which end with the `with` block. Each logs to a numbered file in `logs`."""

    def __init__(self, commands: Sequence[Sequence[str | Path]], logs: Path) -> None:
        self._commands, self._logs = commands, logs
        self._running: dict[int, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "Programs":
        return self

    def __exit__(self, *_: object) -> None:
        for index in list(self._running):
            self.kill(index)

    def log(self, index: int) -> Path:
        return self._logs / f"{index}-{Path(self._commands[index][0]).name}.log"

    def start(self, index: int) -> None:
        with self.log(index).open("a") as log:
            self._running[index] = subprocess.Popen(self._commands[index], stdout=log, stderr=log)

    def kill(self, index: int) -> None:
        child = self._running.pop(index)
        child.kill()
        child.wait()

    def pause(self, index: int) -> None:
        self._running[index].send_signal(signal.SIGSTOP)

    def resume(self, index: int) -> None:
        self._running[index].send_signal(signal.SIGCONT)

    def await_kubeconfig(self, path: Path) -> Credentials:
        def exists() -> bool:
            self.check()
            return path.exists()

        wait_for(f"{path} is written", exists)
        return Credentials.read(path)

    def ended(self) -> list[int]:
        return [index for index, child in self._running.items() if child.poll() is not None]

    def check(self) -> None:
        for index in self.ended():
            raise Stuck(f"{self.log(index)} ends with: {self.log(index).read_text(errors='replace')[-2000:]}")


class Hooks:
    """Servers that something else runs. A shell command for each action gets the server's number, from 1, as $1."""

    def __init__(self, kill: str, start: str, pause: str, resume: str) -> None:
        self._kill, self._start, self._pause, self._resume = kill, start, pause, resume

    @staticmethod
    def _run(command: str, index: int) -> None:
        if subprocess.run(["sh", "-c", command, "sh", str(index + 1)], stdout=subprocess.DEVNULL).returncode:
            raise Stuck(f"`{command}` failed for server {index + 1}")

    def kill(self, index: int) -> None:
        self._run(self._kill, index)

    def start(self, index: int) -> None:
        self._run(self._start, index)

    def pause(self, index: int) -> None:
        self._run(self._pause, index)

    def resume(self, index: int) -> None:
        self._run(self._resume, index)

    def check(self) -> None:
        pass
