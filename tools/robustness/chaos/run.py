"""A cluster of separate programs, each behind a proxy, and the faults that befall them."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random

from ..connection import Credentials, Refused
from ..rest import Rest
from ..servers import Programs, Stuck, built, free_port, wait_for
from . import load
from .invariants import Change
from .proxy import Proxy

AGENTS = 4
STEP_SECONDS = 0.1
STEPS_BETWEEN_FAULTS = 5
LONGEST_FAULT_SECONDS = 6
SERVER = ["--default-not-ready-toleration-seconds=1", "--default-unreachable-toleration-seconds=1"]
ELECTED = ["--leader-elect", "--leader-elect-lease-duration=3s", "--leader-elect-renew-deadline=2500ms"]
ELECTED += ["--leader-elect-retry-period=300ms"]
MONITOR = ["--node-monitor-period=300ms", "--node-monitor-grace-period=3s", "--node-eviction-rate=10"]
MONITOR += ["--cluster-cidr=10.128.0.0/21"]
AGENT = ["--node-ip=127.0.0.1", "--capacity=cpu=2,memory=8Gi", "--node-lease-duration-seconds=2"]
# Why a component may end by itself. Whatever runs it then starts it again.
GOOD_REASONS = ("leader election lost", "has taken over")


@dataclass
class Record:
    changes: list[Change] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)
    seconds_to_converge: float = 0


def components(elect: bool) -> list[list[str]]:
    copies, election = (2, ELECTED) if elect else (1, [])
    agents = [["agent", f"--hostname-override=node{number}", *AGENT] for number in range(AGENTS)]
    return [*[["scheduler", *election], ["node-controller", *election, *MONITOR]] * copies, ["controllers"], *agents]


def run(seed: int, faults: int, elect: bool, folder: Path) -> Record:
    """Raises `Stuck` if the cluster does not converge."""
    with ExitStack() as stack:
        command = [str(built("coracle-apiserver")), f"--dir={folder}", f"--port={free_port()}", *SERVER]
        server = stack.enter_context(Programs([command], folder))
        server.start(0)
        credentials = server.await_kubeconfig(folder / "kubeconfig")
        proxies = [stack.enter_context(closing(Proxy(credentials.address))) for _ in components(elect)]
        commands = [
            [str(built(f"coracle-{name}")), f"--kubeconfig={folder / name}.kubeconfig", f"--server={proxy.url}", *flags]
            for (name, *flags), proxy in zip(components(elect), proxies, strict=True)
        ]
        programs = stack.enter_context(Programs(commands, folder))
        return _Run(Random(seed), credentials, programs, proxies).go(faults)


class _Run:
    def __init__(self, random: Random, credentials: Credentials, programs: Programs, proxies: list[Proxy]) -> None:
        self.random, self.credentials, self.programs, self.proxies = random, credentials, programs, proxies
        self.rest = Rest(credentials.address, credentials)
        self.record = Record()
        self.healing: dict[int, tuple[float, Callable[[], None]]] = {}

    def go(self, faults: int) -> Record:
        start = self.rest.call("GET", load.PODS)["metadata"]["resourceVersion"]
        for path in (load.PODS, load.NODES):
            threading.Thread(target=self.follow, args=[path, start], daemon=True).start()
        for index in range(len(self.proxies)):
            self.programs.start(index)
        load.begin(self.rest)
        self.wait("a pod runs", lambda: any(each.address and each.node for each in self.record.changes))
        while self.record.faults.total() < faults or self.healing:
            if self.record.faults.total() < faults:
                self.inflict(self.random.randrange(len(self.proxies)))
            for _ in range(STEPS_BETWEEN_FAULTS):
                load.step(self.rest, self.random)
                time.sleep(STEP_SECONDS)
                self.tend()
        load.end(self.rest)
        began = time.monotonic()
        try:
            self.wait("the cluster converges", lambda: not load.unsettled(self.rest, AGENTS))
        except Stuck as error:
            raise Stuck(f"{error}: {', '.join(load.unsettled(self.rest, AGENTS))}") from error
        self.record.seconds_to_converge = time.monotonic() - began
        for path in (load.PODS, load.NODES):
            self.await_watch(path)
        return self.record

    def follow(self, path: str, after: str) -> None:
        """A watch that ends early is noticed by `await_watch`."""
        with suppress(Refused), closing(Rest(self.credentials.address, self.credentials, 86400)) as rest:
            for event in rest.events(f"{path}?watch=true&timeoutSeconds=86400&resourceVersion={after}"):
                self.record.changes.append(Change.of(event))

    def await_watch(self, path: str) -> None:
        newest = max(int(each["metadata"]["resourceVersion"]) for each in self.rest.call("GET", path)["items"])
        self.wait(f"the watch of {path} is whole", lambda: any(each.revision == newest for each in self.record.changes))

    def wait(self, what: str, probe: Callable[[], bool]) -> None:
        def tended() -> bool:
            self.tend()
            return probe()

        wait_for(what, tended, 2 * STEP_SECONDS)

    def tend(self) -> None:
        for index in self.programs.ended():
            last_words = self.programs.log(index).read_text(errors="replace").splitlines()[-5:]
            if not any(reason in line for reason in GOOD_REASONS for line in last_words):
                raise Stuck(f"{self.programs.log(index)} ends with {last_words}")
            self.programs.start(index)
        for index, (due, heal) in list(self.healing.items()):
            if due < time.monotonic():
                del self.healing[index]
                heal()

    def inflict(self, index: int) -> None:
        kind = self.random.choice(["kill", "pause", "partition", "kill with writes on their way"])
        due = time.monotonic() + self.random.uniform(0, LONGEST_FAULT_SECONDS)
        if index in self.healing:
            return
        programs, proxy = self.programs, self.proxies[index]
        self.record.faults[kind] += 1
        if kind == "kill":
            programs.kill(index)
            self.healing[index] = (due, partial(programs.start, index))
        elif kind == "pause":
            programs.pause(index)
            self.healing[index] = (due, partial(programs.resume, index))
        else:
            proxy.hold(answers_too=kind == "partition")
            self.healing[index] = (due, proxy.heal if kind == "partition" else partial(self.replace, index))

    def replace(self, index: int) -> None:
        """The successor gets through, and what the dead one sent arrives a little later."""
        self.programs.kill(index)
        deliver = self.proxies[index].heal_for_new_connections()
        self.programs.start(index)
        self.healing[index] = (time.monotonic() + self.random.uniform(0, LONGEST_FAULT_SECONDS / 3), deliver)
