"""Faults, the journal and snapshots."""

import dataclasses
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from coracle._command import Commands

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


class Faults(Commands):
    """The methods that make the API server misbehave, read its journal of requests, and take or restore snapshots."""

    def inject(
        self,
        effect: Effect,
        duration: float | timedelta | None = None,
        *,
        client: str | None = None,
        verb: str | Sequence[str] | None = None,
        kind: str | None = None,
        name: str | None = None,
        times: int | None = None,
        probability: float | None = None,
        seed: int | None = None,
        always: bool = False,
        allow_unmatched: bool = False,
    ) -> None:
        """Injects a fault. It fires once, unless it has `times`, a `probability` or `always`.

        `duration` is real time, in seconds if a number, for "throttle", "delay" and "lagging-watch". A fault that
        never matches fails the test, unless it has `allow_unmatched`.
        """
        verbs = verb if verb is None or isinstance(verb, str) else ",".join(verb)
        options = dict(client=client, verb=verbs, kind=kind, name=name, times=times, probability=probability, seed=seed)
        args = [f"--{option}={value}" for option, value in options.items() if value is not None]
        if duration is not None:
            seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
            args.append(f"{round(seconds * 1000)}ms")
        args += ["--always"] if always else []
        args += ["--allow-unmatched"] if allow_unmatched else []
        self._run("fault", effect, *args)

    def chaos(self, seed: int | None = None) -> int:
        """Starts a mix of faults that any correct controller must survive. Prints its seed, and returns it."""
        used: int = self._json("chaos", *([] if seed is None else [f"--seed={seed}"]))["seed"]
        return used

    def clear_faults(self) -> None:
        """Removes every fault, stops chaos, and releases delayed requests and watch events.

        It then raises if a fault for some client, verb, kind or name never matched.
        """
        self._run("fault", "clear")

    def journal(self, client: str = "") -> list[JournalEntry]:
        """The requests of a user, of the program in a user agent, or of everyone, oldest first.

        A client that has made no request is an error.
        """
        fields = [field.name for field in dataclasses.fields(JournalEntry)]
        return [JournalEntry(**{field: entry[field] for field in fields}) for entry in self._json("journal", client)]

    def rbac(self, client: str) -> str:
        """The smallest Role or ClusterRole that allows all that the client has asked for, as YAML."""
        return self._run("rbac", client)

    def snapshot(self, path: str | os.PathLike[str]) -> None:
        """Writes the cluster's objects, with their uids and status, to a file that only its owner can read."""
        self._run("snapshot", os.path.abspath(path))

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Stores the objects of a snapshot or of `kubectl get -o yaml`. If one is refused, none is stored."""
        self._run("restore", os.path.abspath(path))
