"""Credentials, and the interface and test data that the REST and gRPC clients share."""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from .history import SHARED, Operation, Outcome, Version

Json = Any

TIMEOUT_SECONDS = 20
SHARED_SELECTOR = "shared=true"


@dataclass(frozen=True)
class Credentials:
    address: str
    authority: str
    token: str = field(repr=False)

    @staticmethod
    def read(kubeconfig: Path) -> "Credentials":
        """Reads a kubeconfig as Coracle writes it."""
        text = kubeconfig.read_text()

        def setting(name: str) -> str:
            if not (found := re.search(rf'^\s*{name}: "?([^"\s]+)', text, re.MULTILINE)):
                raise ValueError(f"{kubeconfig} has no {name}")
            return found[1]

        authority = base64.b64decode(setting("certificate-authority-data")).decode()
        return Credentials(setting("server").removeprefix("https://"), authority, setting("token"))


class RequestError(Exception):
    """A request did not succeed. `code` is the HTTP status, or 0 if the connection failed."""

    def __init__(self, code: int, reason: str, message: str = "") -> None:
        super().__init__(f"{code} {reason} {message}")
        self.code = code
        self.reason = reason

    @property
    def outcome(self) -> Outcome:
        if self.code in (0, 410, 429) or self.code >= 500:
            return "unknown"
        known: dict[str, Outcome] = {"NotFound": "missing", "AlreadyExists": "exists", "Conflict": "conflict"}
        return known.get(self.reason, "unexpected")


class ConfigMapClient(Protocol):
    """One connection to one server, for the ConfigMaps of one namespace. Each method may raise `RequestError`."""

    name: str

    def perform(self, operation: Operation, page: int) -> None:
        """Sends the request once, and stores the response in `operation`. `page` is a list's page size, or 0."""

    def watch(self, after: int, everything: bool) -> Iterator[tuple[str, int, Version | None]]:
        """Yields events. From revision 0 they are ADDED for each existing object, then SYNCED, then the changes."""

    def close(self) -> None: ...


def padding(mark: str) -> str:
    """Returns incompressible data. Some is large enough to be split by the store, or to span sled's pages."""
    draw = zlib.crc32(mark.encode()) % 100
    size = 200_000 if draw == 0 else 10_000 if draw < 10 else 100
    return hashlib.shake_128(mark.encode()).hexdigest(size // 2)


def body(operation: Operation) -> Json:
    if operation.verb == "patch":
        return {"data": {"mark": operation.mark}}
    metadata: Json = {"name": operation.key, "labels": {"shared": str(operation.key.startswith(SHARED)).lower()}}
    if operation.expect:
        metadata["resourceVersion"] = str(operation.expect)
    data = {"mark": operation.mark, "base": operation.mark, "filling": padding(operation.mark)}
    return {"metadata": metadata, "data": data}


def version(of: Json, deleted: bool = False) -> Version:
    metadata = of["metadata"]
    data = of["data"]
    base = data["base"] if data["filling"] == padding(data["base"]) else "a damaged filling"
    return Version(metadata["name"], int(metadata["resourceVersion"]), metadata["uid"], data["mark"], base, deleted)
