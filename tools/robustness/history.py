"""The record of every request, response and watch event of a run. Times come from one process's monotonic clock."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

Verb = Literal["create", "update", "patch", "delete", "get", "list"]
Outcome = Literal["ok", "missing", "exists", "conflict", "unknown", "unexpected"]

PUTS = ("create", "update", "patch")
SHARED = "shared-"


def in_scope(key: str, everything: bool) -> bool:
    """Whether a list or watch covers the key. All clients write the shared keys. Any other key is only created."""
    return everything or key.startswith(SHARED)


@dataclass(frozen=True)
class Version:
    """One revision of one object. A deletion has the object's last contents."""

    key: str
    revision: int
    uid: str
    mark: str
    """The unique ID of the request that wrote this version."""
    base: str
    """The mark of the last create or update. A patch does not change it."""
    deleted: bool = False


@dataclass
class Operation:
    verb: Verb
    key: str = ""
    mark: str = ""
    expect: int = 0
    """The revision that an update or a delete is conditional on."""
    everything: bool = False
    via: str = ""
    began: float = 0
    ended: float = 0
    outcome: Outcome = "unknown"
    detail: str = ""
    versions: list[Version] = field(default_factory=list)
    revision: int = 0
    """The revision of a list, or of a write. It is 0 for a delete over REST, whose response has none."""
    uid: str = ""
    """The uid of the object that a delete removed."""

    def __str__(self) -> str:
        shown = f" {self.versions[0]}" if self.versions and self.verb != "list" else ""
        words = (self.verb, self.key, self.mark, self.expect and f"if at {self.expect}", f"via {self.via}")
        answer = f"{self.outcome} {self.detail or self.revision or ''}{shown}"
        return f"[{self.began:.4f}-{self.ended:.4f}] {' '.join(str(word) for word in words if word)}: {answer}"


@dataclass(frozen=True)
class Event:
    kind: str
    revision: int
    version: Version | None
    """None for a bookmark."""
    at: float


@dataclass
class Watch:
    after: int
    everything: bool
    via: str = ""
    events: list[Event] = field(default_factory=list)
    end: Literal["closed", "expired", "stalled"] = "closed"

    def __str__(self) -> str:
        return f"the watch after {self.after} via {self.via}"

    @property
    def progress(self) -> int:
        return self.events[-1].revision if self.events else self.after


@dataclass(frozen=True)
class Fault:
    kind: str
    server: int
    at: float
    outage: float
    """How long it was until a write that began after the fault was acknowledged."""


@dataclass
class History:
    first_revision: int = 0
    """The namespace was empty at this revision."""
    operations: list[Operation] = field(default_factory=list)
    watches: list[Watch] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @staticmethod
    def load(path: Path) -> "History":
        def from_fields(fields: dict[str, Any]) -> object:
            shapes = {"deleted": Version, "verb": Operation, "version": Event, "events": Watch, "outage": Fault}
            return next((shape for name, shape in shapes.items() if name in fields), History)(**fields)

        history: History = json.loads(path.read_text(), object_hook=from_fields)
        return history
