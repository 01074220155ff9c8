"""The clients and watchers. The seed fixes each client's requests, but not how they interleave."""

import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from random import Random

from tools.launcher import WAIT_TIMEOUT_SECONDS

from .connection import ConfigMapClient, Credentials, RequestError
from .history import PUTS, SHARED, Event, History, Operation, Verb, Watch
from .rest import RestConfigMapClient
from .rpc import GrpcConfigMapClient

KEYS = 6
VERBS: dict[Verb, int] = {"create": 4, "update": 4, "patch": 4, "delete": 2, "get": 4, "list": 2}
RECONNECT_SECONDS = 0.03


class Workload:
    def __init__(self, addresses: Sequence[str], credentials: Credentials, namespace: str) -> None:
        self.addresses = addresses
        self.credentials = credentials
        self.namespace = namespace
        self.history = History()
        self.acknowledged: list[Operation] = []
        self.stop_writing = threading.Event()
        self.stop_watching = threading.Event()
        self.last_revision = 0
        """Once this is set, each watcher stops when it has reached this revision."""

    def connect(self, random: Random) -> ConfigMapClient:
        address = random.choice(self.addresses)
        if random.random() < 0.5:
            return RestConfigMapClient(address, self.credentials, self.namespace)
        return GrpcConfigMapClient(address, self.credentials, self.namespace)

    def perform(self, client: ConfigMapClient, operation: Operation, page: int = 0) -> bool:
        """Records the operation, and says whether its outcome is known."""
        operation.via = client.name
        operation.began = time.monotonic()
        try:
            client.perform(operation, page)
            operation.outcome = "ok"
        except RequestError as error:
            operation.outcome = error.outcome
            operation.detail = str(error)[:200]
        operation.ended = time.monotonic()
        self.history.operations.append(operation)
        if operation.outcome == "ok" and operation.verb in PUTS:
            self.acknowledged.append(operation)
        return operation.outcome != "unknown"

    def client(self, name: str, random: Random) -> None:
        seen: dict[str, int] = {}
        count = 0
        while not self.stop_writing.wait(RECONNECT_SECONDS):
            with suppress(RequestError), closing(self.connect(random)) as client:
                for _ in range(200):
                    count += 1
                    operation = _random_operation(random, f"{name}-{count}", seen)
                    if not self.perform(client, operation, random.choice([0, 1, 2])) or self.stop_writing.is_set():
                        break
                    seen |= {version.key: version.revision for version in operation.versions}

    def watcher(self, random: Random) -> None:
        """Watches until the run ends. It resumes as an informer does, and sometimes from an earlier event."""
        after = self.history.first_revision
        deadline = float("inf")
        while not self.stop_watching.wait(RECONNECT_SECONDS):
            # A watch from revision 0 covers only the shared keys. Otherwise it would read every key ever created.
            watch = Watch(after, everything=bool(after) and random.random() < 0.5)
            try:
                with closing(self.connect(random)) as client:
                    self._follow(client, watch, random.choice([10, 100, 10_000]))
            except RequestError as error:
                watch.end = "expired" if error.code == 410 else "closed"
                if error.outcome != "unknown":
                    self.history.operations.append(Operation("list", outcome="unexpected", detail=str(error)))
            if self.last_revision:
                deadline = min(deadline, time.monotonic() + WAIT_TIMEOUT_SECONDS)
            if time.monotonic() > deadline:
                watch.end = "stalled"
            if watch.events or watch.end != "closed":
                self.history.watches.append(watch)
            if watch.end == "stalled" or 0 < self.last_revision <= watch.progress:
                return
            after = 0 if watch.end == "expired" else watch.progress
            if after and watch.events and random.random() < 0.2:
                after = random.choice(watch.events).revision

    def _follow(self, client: ConfigMapClient, watch: Watch, max_events: int) -> None:
        watch.via = client.name
        initial = Operation("list", everything=watch.everything, via=f"a watch over {client.name}", outcome="ok")
        initial.began = time.monotonic()
        for kind, revision, version in client.watch(watch.after, watch.everything):
            if watch.after:
                watch.events.append(Event(kind, revision, version, time.monotonic()))
            elif version:
                initial.versions.append(version)
            elif kind == "SYNCED":
                initial.revision = revision
                initial.ended = time.monotonic()
                watch.after = revision
                self.history.operations.append(initial)
            if len(watch.events) >= max_events or 0 < self.last_revision <= watch.progress:
                return


def _random_operation(random: Random, mark: str, seen: dict[str, int]) -> Operation:
    [verb] = random.choices(list(VERBS), list(VERBS.values()))
    if verb == "list":
        return Operation(verb)
    key = f"once-{mark}" if verb == "create" and random.random() < 0.3 else f"{SHARED}{random.randrange(KEYS)}"
    expect = seen.get(key, 0) if verb in ("update", "delete") and random.random() < 0.5 else 0
    return Operation(verb, key, mark if verb in PUTS else "", expect)
