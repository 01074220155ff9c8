"""One run of the checker: starts the clients, injects faults one after another, and ends with a full list."""

import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from random import Random

from tools.launcher import wait_for

from .connection import TIMEOUT_SECONDS, Credentials, RequestError
from .history import SHARED, Fault, History, Operation
from .rest import RestClient, RestConfigMapClient
from .servers import Servers
from .workload import Workload


@dataclass(frozen=True)
class RunOptions:
    seed: int = 1
    kills: int = 10
    pauses: int = 2
    clients: int = 6
    watchers: int = 3


def run(
    run_options: RunOptions,
    addresses: Sequence[str],
    credentials: Credentials,
    servers: Servers,
    progress: Callable[[Fault], None] = lambda _: None,
) -> History:
    """Records a history. The servers must be running or starting. They are left running, with one new namespace."""
    return _Run(run_options, Workload(addresses, credentials, f"robustness-{uuid.uuid4().hex[:8]}"), servers).execute(
        progress
    )


class _Run:
    def __init__(self, run_options: RunOptions, workload: Workload, servers: Servers) -> None:
        self.run_options = run_options
        self.workload = workload
        self.servers = servers
        self.random = Random(run_options.seed)
        self.tasks: list[Future[None]] = []

    def execute(self, progress: Callable[[Fault], None]) -> History:
        run_options = self.run_options
        workload = self.workload
        for index in range(len(workload.addresses)):
            self.wait_for_server(index)
        self.wait("the namespace is made", self.make_namespace)
        faults = ["kill"] * run_options.kills + ["pause"] * run_options.pauses
        self.random.shuffle(faults)
        with ThreadPoolExecutor(run_options.clients + run_options.watchers) as threads:
            try:
                for number in range(run_options.clients):
                    self.tasks.append(
                        threads.submit(workload.client, f"c{number}", Random(f"{run_options.seed}c{number}"))
                    )
                for number in range(run_options.watchers):
                    self.tasks.append(threads.submit(workload.watcher, Random(f"{run_options.seed}w{number}")))
                for kind in faults:
                    self.wait_for_writes(self.random.randint(10, 100))
                    workload.history.faults.append(
                        self.inject_fault(kind, self.random.randrange(len(workload.addresses)))
                    )
                    progress(workload.history.faults[-1])
                self.wait_for_writes(20)
                workload.stop_writing.set()
                self.finish()
            finally:
                workload.stop_writing.set()
                workload.stop_watching.set()
        return workload.history

    def wait(self, what: str, probe: Callable[[], object], pause: float = 0.02) -> None:
        def checked() -> object:
            self.servers.check()
            for task in self.tasks:
                if task.done():
                    task.result()
            with suppress(RequestError):
                return probe()
            return False

        wait_for(what, checked, pause)

    def call(self, index: int, method: str, path: str, body: object = None) -> object:
        with closing(RestClient(self.workload.addresses[index], self.workload.credentials)) as rest:
            return rest.call(method, path, body)

    def wait_for_server(self, index: int) -> None:
        self.wait(f"server {index + 1} answers", lambda: self.call(index, "GET", "/api/v1/namespaces/default"))

    def make_namespace(self) -> bool:
        workload = self.workload
        with suppress(RequestError):
            self.call(0, "POST", "/api/v1/namespaces", {"metadata": {"name": workload.namespace}})
        with closing(RestClient(workload.addresses[0], workload.credentials)) as rest:
            made = rest.call("GET", f"/api/v1/namespaces/{workload.namespace}")
        workload.history.first_revision = int(made["metadata"]["resourceVersion"])
        return True

    def wait_for_writes(self, count: int) -> None:
        acknowledged = self.workload.acknowledged
        wanted = len(acknowledged) + count
        self.wait("writes are acknowledged", lambda: len(acknowledged) >= wanted, 0.005)

    def inject_fault(self, kind: str, index: int) -> Fault:
        """Kills or pauses a server. If there are others, it stays down until one of them has accepted a write."""
        servers = self.servers
        acknowledged = self.workload.acknowledged
        (servers.kill if kind == "kill" else servers.pause)(index)
        at = time.monotonic()
        count = len(acknowledged)

        def first_write() -> Operation | None:
            return next((each for each in acknowledged[count:] if each.began > at), None)

        others = [each for each in range(len(self.workload.addresses)) if each != index]
        try:
            if others:
                # The clients may all be waiting for the server that is paused.
                self.wait("another server takes a write", lambda: first_write() or self.write(others[0]), 0.1)
            elif kind == "pause":
                time.sleep(self.random.uniform(0, 0.3))
        finally:
            (servers.start if kind == "kill" else servers.resume)(index)
        if kind == "kill" and self.random.random() < 0.25:
            # Kill it a second time, during its recovery.
            time.sleep(self.random.uniform(0, 0.1))
            servers.check()
            servers.kill(index)
            servers.start(index)
        self.wait_for_server(index)
        self.wait("a write is acknowledged", first_write)
        return Fault(kind, index, at, wait_for("a write", first_write).ended - at)

    def perform(self, index: int, operation: Operation, timeout: float) -> Operation | None:
        workload = self.workload
        with closing(
            RestConfigMapClient(workload.addresses[index], workload.credentials, workload.namespace, timeout)
        ) as client:
            workload.perform(client, operation, 500)
        return operation if operation.outcome == "ok" else None

    def write(self, index: int, prefix: str = "once-", timeout: float = 1) -> Operation | None:
        mark = f"run-{uuid.uuid4().hex[:8]}"
        return self.perform(index, Operation("create", prefix + mark, mark), timeout)

    def finish(self) -> None:
        """Makes a last write, waits until every watcher has seen it, and lists everything from each server."""
        workload = self.workload
        for client in self.tasks[: self.run_options.clients]:
            client.result()

        def last_write() -> int:
            written = self.write(0, SHARED, TIMEOUT_SECONDS)
            workload.last_revision = written.revision if written else 0
            return workload.last_revision

        self.wait("the last write is acknowledged", last_write)
        for watcher in self.tasks:
            watcher.result()
        for index in range(len(workload.addresses)):
            self.wait("the last list is answered", partial(self.list_everything, index))

    def list_everything(self, index: int) -> Operation | None:
        return self.perform(index, Operation("list", everything=True), TIMEOUT_SECONDS)
