"""Runs a cluster of separate programs, each behind its own proxy, and injects faults into them."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random

from tools.launcher import RunError, built, free_port, wait_for

from ..connection import Credentials, RequestError
from ..rest import RestClient
from ..servers import ChildServers
from . import load
from .invariants import Change
from .proxy import Proxy

AGENTS = 4
STEP_SECONDS = 0.1
STEPS_BETWEEN_FAULTS = 5
MAX_FAULT_SECONDS = 6
SERVER_FLAGS = ["--default-not-ready-toleration-seconds=1", "--default-unreachable-toleration-seconds=1"]
ELECTION_FLAGS = ["--leader-elect", "--leader-elect-lease-duration=3s", "--leader-elect-renew-deadline=2500ms"]
ELECTION_FLAGS += ["--leader-elect-retry-period=300ms"]
NODE_CONTROLLER_FLAGS = ["--node-monitor-period=300ms", "--node-monitor-grace-period=3s", "--node-eviction-rate=10"]
NODE_CONTROLLER_FLAGS += ["--cluster-cidr=10.128.0.0/21"]
AGENT_FLAGS = ["--node-ip=127.0.0.1", "--capacity=cpu=2,memory=8Gi", "--node-lease-duration-seconds=2"]
# A component may exit by itself for these reasons. It is then restarted, as a supervisor would do.
EXPECTED_EXIT_REASONS = ("leader election lost", "has taken over")


@dataclass
class Record:
    changes: list[Change] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)
    seconds_to_converge: float = 0


def components(elect: bool) -> list[list[str]]:
    copies, election = (2, ELECTION_FLAGS) if elect else (1, [])
    agents = [["agent", f"--hostname-override=node{number}", *AGENT_FLAGS] for number in range(AGENTS)]
    return [
        *[["scheduler", *election], ["node-controller", *election, *NODE_CONTROLLER_FLAGS]] * copies,
        ["controllers"],
        *agents,
    ]


def run(seed: int, faults: int, elect: bool, folder: Path) -> Record:
    """Raises `RunError` if the cluster does not converge."""
    with ExitStack() as stack:
        command = [str(built("coracle-apiserver")), f"--dir={folder}", f"--port={free_port()}", *SERVER_FLAGS]
        server = stack.enter_context(ChildServers([command], folder))
        server.start(0)
        credentials = server.wait_for_kubeconfig(folder / "kubeconfig")
        proxies = [stack.enter_context(closing(Proxy(credentials.address))) for _ in components(elect)]
        commands = [
            [str(built(f"coracle-{name}")), f"--kubeconfig={folder / name}.kubeconfig", f"--server={proxy.url}", *flags]
            for (name, *flags), proxy in zip(components(elect), proxies, strict=True)
        ]
        programs = stack.enter_context(ChildServers(commands, folder))
        return _Run(Random(seed), credentials, programs, proxies).execute(faults)


class _Run:
    def __init__(self, random: Random, credentials: Credentials, programs: ChildServers, proxies: list[Proxy]) -> None:
        self.random = random
        self.credentials = credentials
        self.programs = programs
        self.proxies = proxies
        self.rest = RestClient(credentials.address, credentials)
        self.record = Record()
        self.recoveries: dict[int, tuple[float, Callable[[], None]]] = {}

    def execute(self, faults: int) -> Record:
        start = self.rest.call("GET", load.PODS)["metadata"]["resourceVersion"]
        for path in (load.PODS, load.NODES):
            threading.Thread(target=self.follow, args=[path, start], daemon=True).start()
        for index in range(len(self.proxies)):
            self.programs.start(index)
        load.begin(self.rest)
        self.wait("a pod runs", lambda: any(each.address and each.node for each in self.record.changes))
        while self.record.faults.total() < faults or self.recoveries:
            if self.record.faults.total() < faults:
                self.inject_fault(self.random.randrange(len(self.proxies)))
            for _ in range(STEPS_BETWEEN_FAULTS):
                load.step(self.rest, self.random)
                time.sleep(STEP_SECONDS)
                self.supervise()
        load.end(self.rest)
        began = time.monotonic()
        try:
            self.wait("the cluster converges", lambda: not load.differences_from_goal(self.rest, AGENTS))
        except RunError as error:
            raise RunError(f"{error}: {', '.join(load.differences_from_goal(self.rest, AGENTS))}") from error
        self.record.seconds_to_converge = time.monotonic() - began
        for path in (load.PODS, load.NODES):
            self.wait_for_watch(path)
        return self.record

    def follow(self, path: str, after: str) -> None:
        """Records every event of a collection. If the watch ends early, `wait_for_watch` times out."""
        with suppress(RequestError), closing(RestClient(self.credentials.address, self.credentials, 86400)) as rest:
            for event in rest.events(f"{path}?watch=true&timeoutSeconds=86400&resourceVersion={after}"):
                self.record.changes.append(Change.of(event))

    def wait_for_watch(self, path: str) -> None:
        newest = max(int(each["metadata"]["resourceVersion"]) for each in self.rest.call("GET", path)["items"])
        self.wait(
            f"the watch of {path} has caught up", lambda: any(each.revision == newest for each in self.record.changes)
        )

    def wait(self, what: str, probe: Callable[[], bool]) -> None:
        def supervised() -> bool:
            self.supervise()
            return probe()

        wait_for(what, supervised, 2 * STEP_SECONDS)

    def supervise(self) -> None:
        for index in self.programs.exited():
            last_lines = self.programs.log(index).read_text(errors="replace").splitlines()[-5:]
            if not any(reason in line for reason in EXPECTED_EXIT_REASONS for line in last_lines):
                raise RunError(f"{self.programs.log(index)} ends with {last_lines}")
            self.programs.start(index)
        for index, (due, heal) in list(self.recoveries.items()):
            if due < time.monotonic():
                del self.recoveries[index]
                heal()

    def inject_fault(self, index: int) -> None:
        kind = self.random.choice(["kill", "pause", "partition", "kill with writes on their way"])
        due = time.monotonic() + self.random.uniform(0, MAX_FAULT_SECONDS)
        if index in self.recoveries:
            return
        programs = self.programs
        proxy = self.proxies[index]
        self.record.faults[kind] += 1
        if kind == "kill":
            programs.kill(index)
            self.recoveries[index] = (due, partial(programs.start, index))
        elif kind == "pause":
            programs.pause(index)
            self.recoveries[index] = (due, partial(programs.resume, index))
        else:
            proxy.hold(responses_too=kind == "partition")
            self.recoveries[index] = (due, proxy.heal if kind == "partition" else partial(self.replace, index))

    def replace(self, index: int) -> None:
        """Replaces a component. The new one connects at once, and the killed one's requests arrive a little later."""
        self.programs.kill(index)
        deliver = self.proxies[index].heal_for_new_connections()
        self.programs.start(index)
        self.recoveries[index] = (time.monotonic() + self.random.uniform(0, MAX_FAULT_SECONDS / 3), deliver)
