"""Faults, the journal and snapshots."""

import dataclasses
import os
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from coracle._command import Commands, from_json
from coracle._duration import Duration, to_argument

Effect = Literal[
    "conflict", "throttle", "server-error", "delay", "lost-reply", "dropped-watch", "expired-watch", "lagging-watch"
]
Verb = Literal["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class JournalEntry:
    """One request for a resource. A field that does not apply to the request is empty."""

    user: str
    program: str
    verb: Verb
    group: str
    resource: str
    subresource: str
    namespace: str
    name: str
    code: int
    fault: Effect | None
    time: datetime
    message: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class FaultStatus:
    """One fault, with how often it has matched and has been injected. An exhausted fault is no longer active."""

    description: str
    matched: int
    injected: int
    exhausted: bool
    chaos: bool


class Faults(Commands):
    """The methods that make the API server misbehave, read its journal of requests, and take or restore snapshots."""

    def inject(
        self,
        effect: Effect,
        duration: Duration | None = None,
        *,
        client: str | None = None,
        verb: str | Sequence[str] | None = None,
        kind: str | None = None,
        name: str | None = None,
        nth: int | None = None,
        times: int | None = None,
        probability: float | None = None,
        seed: int | None = None,
        always: bool = False,
        allow_unmatched: bool = False,
    ) -> None:
        """Injects a fault. It fires once, unless it has `times`, a `probability` or `always`.

        `duration` is real time, for "throttle", "delay" and "lagging-watch". With `nth`, the
        fault skips the first `nth - 1` matches. A fault that never matches, or whose `nth` match never comes, fails the
        test, unless it has `allow_unmatched`.
        """
        verbs = verb if verb is None or isinstance(verb, str) else ",".join(verb)
        options = dict(
            client=client, verb=verbs, kind=kind, name=name, nth=nth, times=times, probability=probability, seed=seed
        )
        args = [f"--{option}={value}" for option, value in options.items() if value is not None]
        args += ["--always"] if always else []
        args += ["--allow-unmatched"] if allow_unmatched else []
        args += [] if duration is None else ["--", to_argument(duration)]
        self._run("fault", effect, *args)

    def chaos(self, seed: int | None = None) -> int:
        """Starts a mix of faults that any correct controller must survive. Prints its seed, and returns it."""
        used: int = self._json("chaos", *([] if seed is None else [f"--seed={seed}"]))["seed"]
        return used

    def faults(self) -> list[FaultStatus]:
        """The faults since they were last cleared, exhausted ones too. The oldest is first, and chaos is last."""
        return [from_json(FaultStatus, fault) for fault in self._json("fault", "list")]

    def clear_faults(self) -> None:
        """Removes every fault, stops chaos, and releases delayed requests and watch events.

        It then raises if a fault for some client, verb, kind, name or `nth` match never matched.
        """
        self._run("fault", "clear")

    def journal(self, client: str = "") -> list[JournalEntry]:
        """The requests of a user, of the program in a user agent, or of everyone, oldest first.

        A client that has made no request is an error.
        """
        entries = self._json("journal", client)
        return [from_json(JournalEntry, {**each, "time": datetime.fromisoformat(each["time"])}) for each in entries]

    def rbac(self, client: str) -> str:
        """A Role or ClusterRole for all that the client has asked for and will ask for after a restart, as YAML."""
        return self._run("rbac", client)

    def snapshot(self, path: str | os.PathLike[str]) -> None:
        """Writes the cluster's objects, with their uids and status, to a file that only its owner can read."""
        self._run("snapshot", os.path.abspath(path))

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Stores the objects of a snapshot or of `kubectl get -o yaml`. If one is refused, none is stored."""
        self._run("restore", os.path.abspath(path))
