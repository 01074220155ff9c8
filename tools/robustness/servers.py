"""Ways to kill, pause and restart API servers. A server is identified by its index in the list of addresses."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from tools.launcher import Argument, Process, RunError, wait_for

from .connection import Credentials


class Servers(Protocol):
    def kill(self, index: int) -> None:
        """Returns once the server is dead."""

    def start(self, index: int) -> None:
        """Starts the server, and may return before it is ready."""

    def pause(self, index: int) -> None: ...

    def resume(self, index: int) -> None: ...

    def check(self) -> None:
        """Raises `RunError` if a server has exited by itself."""


class ChildServers:
    """Servers that are child processes. Leaving the `with` block kills them. Each has a numbered log in `logs`."""

    def __init__(self, commands: Sequence[Sequence[Argument]], logs: Path) -> None:
        self._commands = commands
        self._logs = logs
        self._running: dict[int, Process] = {}

    def __enter__(self) -> "ChildServers":
        return self

    def __exit__(self, *_: object) -> None:
        for index in list(self._running):
            self.kill(index)

    def log(self, index: int) -> Path:
        return self._logs / f"{index}-{Path(self._commands[index][0]).name}.log"

    def start(self, index: int) -> None:
        self._running[index] = Process(self.log(index), self._commands[index])

    def kill(self, index: int) -> None:
        self._running.pop(index).kill()

    def pause(self, index: int) -> None:
        self._running[index].pause()

    def resume(self, index: int) -> None:
        self._running[index].resume()

    def wait_for_kubeconfig(self, path: Path) -> Credentials:
        def exists() -> bool:
            self.check()
            return path.exists()

        wait_for(f"{path} is written", exists)
        return Credentials.read(path)

    def exited(self) -> list[int]:
        return [index for index, process in self._running.items() if process.has_exited()]

    def check(self) -> None:
        for process in self._running.values():
            process.check_alive()


class ExternalServers:
    """Servers that run elsewhere. Each action is a shell command, which gets the server's number (from 1) as $1."""

    def __init__(self, kill: str, start: str, pause: str, resume: str) -> None:
        self._kill = kill
        self._start = start
        self._pause = pause
        self._resume = resume

    @staticmethod
    def _run(command: str, index: int) -> None:
        if subprocess.run(["sh", "-c", command, "sh", str(index + 1)], stdout=subprocess.DEVNULL).returncode:
            raise RunError(f"`{command}` failed for server {index + 1}")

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
