"""Waits for conditions, by polling."""

import time
from collections.abc import Callable
from typing import TypeVar

from tools.launcher import wait_for

T = TypeVar("T")

TIMEOUT_SECONDS = 90
POLL_INTERVAL_SECONDS = 0.1


def eventually(what: str, probe: Callable[[], T | None]) -> T:
    """Calls `probe` until it returns something true, and returns that."""
    return wait_for(what, probe, POLL_INTERVAL_SECONDS, TIMEOUT_SECONDS)


def throughout(seconds: float, what: str, probe: Callable[[], object]) -> None:
    """Checks that `probe` stays true. Choose `seconds` longer than the timer that must have no effect."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert probe(), f"stopped being true: {what}"
        time.sleep(POLL_INTERVAL_SECONDS)
