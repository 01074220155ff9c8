"""Durations, which every method takes in the same three forms."""

import math
import re
from datetime import timedelta

from coracle._command import CoracleError

Duration = str | float | timedelta
"""A duration: a string such as "5m" or "1d12h", a number of seconds, or a timedelta."""

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(rf"(\d+\.?\d*|\.\d+)({'|'.join(_UNITS)})")


def to_seconds(duration: Duration) -> float:
    """Raises CoracleError for a string that is no duration, and for a length that is not finite."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if isinstance(duration, str):
        if duration != "0" and (not duration or _PART.sub("", duration)):
            raise CoracleError(f"{duration!r}: expected a duration such as 500ms, 40s, 1m30s or 2d")
        return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(duration))
    if not math.isfinite(duration):
        raise CoracleError(f"{duration!r}: expected a duration that is finite")
    return duration


def to_argument(duration: Duration) -> str:
    """Writes a duration for the command line. The program checks a string itself."""
    return duration if isinstance(duration, str) else f"{to_seconds(duration):.6f}s"
