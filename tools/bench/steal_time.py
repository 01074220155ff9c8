"""Reports steal time: how much CPU a virtual machine's host withheld during a measurement."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .figures import log


def ticks() -> tuple[int, int]:
    """The time that the cores have worked, and the time that they have waited for the host."""
    user, nice, system, _, _, irq, softirq, steal = map(int, Path("/proc/stat").read_text().split()[1:9])
    return user + nice + system + irq + softirq, steal


@contextmanager
def reporting_steal() -> Iterator[None]:
    before = ticks()
    yield
    worked, stolen = (now - then for now, then in zip(ticks(), before, strict=True))
    log(f"The host withheld {stolen / max(worked + stolen, 1):.0%} of the time in which a core had work.")
