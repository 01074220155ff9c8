"""Waiting for conditions."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = 90
PROBE_SECONDS = 0.1


def eventually(what: str, probe: Callable[[], T | None]) -> T:
    """Asks until `probe` gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(PROBE_SECONDS)
    return found


def throughout(seconds: float, what: str, probe: Callable[[], object]) -> None:
    """For what must not happen within a period that the cluster was given."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert probe(), f"stopped being true: {what}"
        time.sleep(PROBE_SECONDS)
