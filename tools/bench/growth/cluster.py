"""What a row of the growth table is, and the cluster in which it does its work and has it measured."""

import resource
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tools.launcher import WAIT_TIMEOUT_SECONDS, RunError
from tools.robustness.connection import Credentials, Json, RequestError
from tools.robustness.rest import RestClient

from ..control_planes import Coracle
from ..figures import Figure
from .objects import as_list, collection_of, path_of

ROUNDS = 3


class Cluster:
    """One `coracle up`, with an administrator's connection. `figure` collects what the row measures."""

    def __init__(self, plane: Coracle, cpu_limit_seconds: int) -> None:
        self.plane = plane
        self.cpu_limit_seconds = cpu_limit_seconds
        self.figure = Figure("µs")
        self.connections: list[RestClient] = []

    def up(self, *flags: str, nodes: int = 3, durable: bool = False) -> None:
        self.plane.up(f"--nodes={nodes}", *flags, *([] if durable else ["--memory"]))
        # The kernel ends a server that uses more, so quadratic work fails soon however busy the machine is.
        resource.prlimit(self.plane.pids()[-1], resource.RLIMIT_CPU, (self.cpu_limit_seconds,) * 2)
        self.api = self.connect()

    def down(self) -> None:
        self.disconnect()
        self.plane.group.started.pop().stop()

    def credentials(self) -> Credentials:
        return Credentials.read(self.plane.kubeconfig)

    def connect(self) -> RestClient:
        credentials = self.credentials()
        self.connections.append(RestClient(credentials.address, credentials, WAIT_TIMEOUT_SECONDS))
        return self.connections[-1]

    def disconnect(self) -> None:
        while self.connections:
            self.connections.pop().close()

    def command(self, name: str, *arguments: str | Path, stdin: str = "") -> str:
        """Runs `coracle NAME ARGUMENTS` against this cluster, and returns what it printed."""
        command = [self.plane.program, name, f"--kubeconfig={self.plane.kubeconfig}", *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=WAIT_TIMEOUT_SECONDS)
        if done.returncode != 0:
            raise RunError(f"coracle {name} failed: {done.stderr.strip()}")
        return done.stdout

    def settle(self) -> None:
        self.command("settle", "--quiet=5ms", f"--timeout={WAIT_TIMEOUT_SECONDS}s")

    def advance(self, duration: str) -> None:
        self.command("clock", "advance", duration)

    def load(self, *groups: Iterable[Json]) -> None:
        """Stores the objects among which a row works. A restore is quicker than requests, and skips admission."""
        self.command("restore", "-", stdin=as_list(each for group in groups for each in group))
        self.settle()

    def create(self, new: Json) -> Json:
        return self.api.call("POST", collection_of(new), new)

    def get(self, existing: Json) -> Json:
        return self.api.call("GET", path_of(existing))

    def patch(self, existing: Json, patch: Json, subresource: str = "") -> Json:
        return self.api.call("PATCH", path_of(existing) + subresource, patch)

    def apply(self, wanted: Json) -> Json:
        headers = {"Content-Type": "application/apply-patch+yaml"}
        return self.api.call("PATCH", f"{path_of(wanted)}?fieldManager=growth", wanted, headers)

    def delete(self, existing: Json, **options: Json) -> None:
        self.api.call("DELETE", path_of(existing), options)

    def count(self, path: str, condition: Callable[[Json], object] = bool) -> int:
        return sum(bool(condition(item)) for item in self.api.call("GET", path)["items"])

    def cpu_seconds(self) -> float:
        """Returns the CPU time of the server's process. Unlike the files in /proc, its clock is exact."""
        # This is the ID that clock_getcpuclockid(3) gives on Linux. Python does not have that function.
        return time.clock_gettime(~self.plane.pids()[-1] << 3 | 2)

    @contextmanager
    def measuring(self, operations: int) -> Iterator[None]:
        """Records the CPU time for each of the block's operations, with all that the components do in response."""
        self.settle()
        before = self.cpu_seconds()
        yield
        self.settle()
        self.record_cpu(self.cpu_seconds() - before, operations)

    def record_cpu(self, seconds: float, operations: int) -> None:
        self.figure.runs.append(seconds / operations * 1e6)

    def record_memory(self) -> None:
        self.figure = Figure("MB", [self.plane.megabytes()])

    def repeat(self, count: int, operation: Callable[[int], object], each: int = 1) -> int:
        """Measures a few rounds of `count` calls, which are numbered from 0. Returns how many calls it made.

        `each` is the number of operations in one call, such as the objects in a list.
        """
        for first in range(0, ROUNDS * count, count):
            with self.measuring(count * each):
                for number in range(first, first + count):
                    operation(number)
        return ROUNDS * count


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    size: int
    work: Callable[[Cluster, int], None]


def row(title: str, size: int) -> Callable[[Callable[[Cluster, int], None]], Row]:
    """Makes a row of a function. The title names one operation, and N in it stands for the size."""
    return lambda work: Row(work.__name__.replace("_", "-"), title, size, work)


def expect(what: str, found: object, wanted: object) -> None:
    """Fails the row if its work did not happen. Otherwise a server that did nothing would look quick."""
    if found != wanted:
        raise RunError(f"{what}: {found}, not {wanted}")


def status_code(request: Callable[[], object]) -> int:
    """Returns the code with which a request fails, or 200 if it succeeds."""
    try:
        request()
    except RequestError as error:
        return error.code
    return 200
