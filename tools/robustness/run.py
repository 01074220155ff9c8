"""One run: clients at work, faults one after another, and a last look at everything."""

import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from random import Random

from .connection import TIMEOUT_SECONDS, Credentials, Refused
from .history import SHARED, Fault, History, Operation
from .rest import Rest, RestFront
from .servers import Servers, wait_for
from .workload import Workload


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    kills: int = 10
    pauses: int = 2
    clients: int = 6
    watchers: int = 3


def run(
    plan: Plan,
    addresses: Sequence[str],
    credentials: Credentials,
    servers: Servers,
    progress: Callable[[Fault], None] = lambda _: None,
) -> History:
    """The servers are running or starting, and are left running. They gain a namespace."""
    return _Run(plan, Workload(addresses, credentials, f"robustness-{uuid.uuid4().hex[:8]}"), servers).go(progress)


class _Run:
    def __init__(self, plan: Plan, workload: Workload, servers: Servers) -> None:
        self.plan, self.workload, self.servers = plan, workload, servers
        self.random = Random(plan.seed)
        self.tasks: list[Future[None]] = []

    def go(self, progress: Callable[[Fault], None]) -> History:
        plan, workload = self.plan, self.workload
        for index in range(len(workload.addresses)):
            self.await_server(index)
        self.wait("the namespace is made", self.make_namespace)
        faults = ["kill"] * plan.kills + ["pause"] * plan.pauses
        self.random.shuffle(faults)
        with ThreadPoolExecutor(plan.clients + plan.watchers) as threads:
            try:
                for number in range(plan.clients):
                    self.tasks.append(threads.submit(workload.client, f"c{number}", Random(f"{plan.seed}c{number}")))
                for number in range(plan.watchers):
                    self.tasks.append(threads.submit(workload.watcher, Random(f"{plan.seed}w{number}")))
                for kind in faults:
                    self.await_writes(self.random.randint(10, 100))
                    workload.history.faults.append(self.inflict(kind, self.random.randrange(len(workload.addresses))))
                    progress(workload.history.faults[-1])
                self.await_writes(20)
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
            with suppress(Refused):
                return probe()
            return False

        wait_for(what, checked, pause)

    def call(self, index: int, method: str, path: str, body: object = None) -> object:
        with closing(Rest(self.workload.addresses[index], self.workload.credentials)) as rest:
            return rest.call(method, path, body)

    def await_server(self, index: int) -> None:
        self.wait(f"server {index + 1} answers", lambda: self.call(index, "GET", "/api/v1/namespaces/default"))

    def make_namespace(self) -> bool:
        workload = self.workload
        with suppress(Refused):
            self.call(0, "POST", "/api/v1/namespaces", {"metadata": {"name": workload.namespace}})
        with closing(Rest(workload.addresses[0], workload.credentials)) as rest:
            made = rest.call("GET", f"/api/v1/namespaces/{workload.namespace}")
        workload.history.first_revision = int(made["metadata"]["resourceVersion"])
        return True

    def await_writes(self, count: int) -> None:
        acknowledged = self.workload.acknowledged
        wanted = len(acknowledged) + count
        self.wait("writes are acknowledged", lambda: len(acknowledged) >= wanted, 0.005)

    def inflict(self, kind: str, index: int) -> Fault:
        """A lone server comes back at once. One of several stays away until the others have taken a write."""
        servers, acknowledged = self.servers, self.workload.acknowledged
        (servers.kill if kind == "kill" else servers.pause)(index)
        at, count = time.monotonic(), len(acknowledged)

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
            # Again, while it recovers.
            time.sleep(self.random.uniform(0, 0.1))
            servers.check()
            servers.kill(index)
            servers.start(index)
        self.await_server(index)
        self.wait("a write is acknowledged", first_write)
        return Fault(kind, index, at, wait_for("a write", first_write).ended - at)

    def perform(self, index: int, operation: Operation, timeout: float) -> Operation | None:
        workload = self.workload
        with closing(RestFront(workload.addresses[index], workload.credentials, workload.namespace, timeout)) as front:
            workload.perform(front, operation, 500)
        return operation if operation.outcome == "ok" else None

    def write(self, index: int, prefix: str = "once-", timeout: float = 1) -> Operation | None:
        mark = f"run-{uuid.uuid4().hex[:8]}"
        return self.perform(index, Operation("create", prefix + mark, mark), timeout)

    def finish(self) -> None:
        """One more write, which every watcher must come to see, and a list of everything from each server."""
        workload = self.workload
        for client in self.tasks[: self.plan.clients]:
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
