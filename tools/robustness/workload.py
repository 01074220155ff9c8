"""The clients. A seed fixes what each asks for, but not how their requests interleave."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from random import Random
from threading import Event as Flag

from .connection import Credentials, Front, Refused
from .history import PUTS, SHARED, Event, History, Operation, Verb, Watch
from .rest import RestFront
from .rpc import GrpcFront
from .servers import PATIENCE_SECONDS

KEYS = 6
VERBS: dict[Verb, int] = {"create": 4, "update": 4, "patch": 4, "delete": 2, "get": 4, "list": 2}
RECONNECT_SECONDS = 0.03


class Workload:
    def __init__(self, addresses: Sequence[str], credentials: Credentials, namespace: str) -> None:
        self.addresses, self.credentials, self.namespace = addresses, credentials, namespace
        self.history = History()
        self.acknowledged: list[Operation] = []
        self.stop_writing, self.stop_watching = Flag(), Flag()
        self.last_revision = 0
        """Once it is set, each watcher ends when it has got this far."""

    def connect(self, random: Random) -> Front:
        address = random.choice(self.addresses)
        if random.random() < 0.5:
            return RestFront(address, self.credentials, self.namespace)
        return GrpcFront(address, self.credentials, self.namespace)

    def perform(self, front: Front, operation: Operation, page: int = 0) -> bool:
        """Records the operation, and says whether its outcome is known."""
        operation.via, operation.began = front.name, time.monotonic()
        try:
            front.perform(operation, page)
            operation.outcome = "ok"
        except Refused as refusal:
            operation.outcome, operation.detail = refusal.outcome, str(refusal)[:200]
        operation.ended = time.monotonic()
        self.history.operations.append(operation)
        if operation.outcome == "ok" and operation.verb in PUTS:
            self.acknowledged.append(operation)
        return operation.outcome != "unknown"

    def client(self, name: str, random: Random) -> None:
        seen: dict[str, int] = {}
        count = 0
        while not self.stop_writing.wait(RECONNECT_SECONDS):
            with suppress(Refused), closing(self.connect(random)) as front:
                for _ in range(200):
                    count += 1
                    operation = _draw(random, f"{name}-{count}", seen)
                    if not self.perform(front, operation, random.choice([0, 1, 2])) or self.stop_writing.is_set():
                        break
                    seen |= {version.key: version.revision for version in operation.versions}

    def watcher(self, random: Random) -> None:
        """Resumes where it was, as an informer does, and at times from an earlier event."""
        after, deadline = self.history.first_revision, float("inf")
        while not self.stop_watching.wait(RECONNECT_SECONDS):
            # Starting afresh on everything would read all the keys that were ever made.
            watch = Watch(after, everything=bool(after) and random.random() < 0.5)
            try:
                with closing(self.connect(random)) as front:
                    self._follow(front, watch, random.choice([10, 100, 10_000]))
            except Refused as refusal:
                watch.end = "expired" if refusal.code == 410 else "closed"
                if refusal.outcome != "unknown":
                    self.history.operations.append(Operation("list", outcome="unexpected", detail=str(refusal)))
            if self.last_revision:
                deadline = min(deadline, time.monotonic() + PATIENCE_SECONDS)
            if time.monotonic() > deadline:
                watch.end = "stalled"
            if watch.events or watch.end != "closed":
                self.history.watches.append(watch)
            if watch.end == "stalled" or 0 < self.last_revision <= watch.progress:
                return
            after = 0 if watch.end == "expired" else watch.progress
            if after and watch.events and random.random() < 0.2:
                after = random.choice(watch.events).revision

    def _follow(self, front: Front, watch: Watch, most: int) -> None:
        watch.via = front.name
        initial = Operation("list", everything=watch.everything, via=f"a watch over {front.name}", outcome="ok")
        initial.began = time.monotonic()
        for kind, revision, version in front.watch(watch.after, watch.everything):
            if watch.after:
                watch.events.append(Event(kind, revision, version, time.monotonic()))
            elif version:
                initial.versions.append(version)
            elif kind == "SYNCED":
                initial.revision, initial.ended, watch.after = revision, time.monotonic(), revision
                self.history.operations.append(initial)
            if len(watch.events) >= most or 0 < self.last_revision <= watch.progress:
                return


def _draw(random: Random, mark: str, seen: dict[str, int]) -> Operation:
    [verb] = random.choices(list(VERBS), list(VERBS.values()))
    if verb == "list":
        return Operation(verb)
    key = f"once-{mark}" if verb == "create" and random.random() < 0.3 else f"{SHARED}{random.randrange(KEYS)}"
    expect = seen.get(key, 0) if verb in ("update", "delete") and random.random() < 0.5 else 0
    return Operation(verb, key, mark if verb in PUTS else "", expect)
