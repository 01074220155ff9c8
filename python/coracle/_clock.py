"""A clock for the controller under test, which follows the cluster's."""

import asyncio
import contextlib
import json
import math
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from coracle._command import failure
from coracle._duration import Duration, to_seconds

_EPOCH = datetime.fromtimestamp(0, UTC)


class _Timer(NamedTuple):
    deadline_micros: int
    # The thread or the task that sleeps.
    sleeper: object


class Clock:
    """The cluster's time, with sleeps that `advance` ends. It may be used from any thread and any event loop.

    It runs with the system's clock, and jumps when the cluster's does. An advance pauses at the end of each sleep,
    until the same thread or task sleeps again or no client has made a request for 250 ms. So a loop runs once for each
    period that is skipped, if slower work is inside `working`. Once it is closed or the cluster has stopped, the clock
    only runs on.
    """

    def __init__(self, command: Sequence[str]) -> None:
        """Use `Cluster.clock`. `command` runs `coracle clock follow`."""
        self._lock = threading.Lock()
        self._latest = {"sequence": 0, "time_micros": 0, "offset_micros": 0}
        # Each sleep, by the function that wakes it.
        self._timers: dict[Callable[[], object], _Timer] = {}
        # The threads and tasks that were woken and have not slept again. They may still be working.
        self._woken: set[object] = set()
        # How many callers are inside `working`.
        self._workers = 0
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        assert self._process.stdout
        first = self._process.stdout.readline()
        if not first:
            raise failure(self._process.communicate()[1].decode(errors="replace"), self._process.returncode)
        self._receive(first)
        self._reader = threading.Thread(target=self._follow, name="coracle-clock", daemon=True)
        self._reader.start()

    def now(self) -> datetime:
        """The cluster's time, without a call to the cluster."""
        return _EPOCH + timedelta(microseconds=self._now_micros())

    def time(self) -> float:
        """The cluster's time in seconds since the epoch, like `time.time`."""
        return self._now_micros() / 1e6

    def sleep(self, duration: Duration) -> None:
        """Blocks for `duration` of the cluster's time, like `time.sleep`."""
        woken = threading.Event()
        deadline = self._set_timer(threading.current_thread(), woken.set, duration)
        try:
            while not woken.wait(self._seconds_until(deadline)):
                self._fire_due_timers()
        finally:
            self._cancel_timer(woken.set)

    async def async_sleep(self, duration: Duration) -> None:
        """Waits for `duration` of the cluster's time, like `asyncio.sleep`."""
        loop = asyncio.get_running_loop()
        woken = asyncio.Event()

        def wake() -> None:
            # The loop may have been closed without cancelling its tasks.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(woken.set)

        deadline = self._set_timer(asyncio.current_task(), wake, duration)
        try:
            while not woken.is_set():
                due = loop.call_later(self._seconds_until(deadline), woken.set)
                try:
                    await woken.wait()
                finally:
                    due.cancel()
                self._fire_due_timers()
                if wake in self._timers:
                    woken.clear()
        finally:
            self._cancel_timer(wake)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Makes an advance wait for the `with` block, which may then go longer than 250 ms without a request.

        Do not sleep on this clock inside it. An advance waits for at most ten seconds, and for half as long after each
        time that it gives up.
        """
        self._add_workers(1)
        try:
            yield
        finally:
            self._add_workers(-1)

    def close(self) -> None:
        """Stops following the cluster."""
        self._process.terminate()
        self._reader.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add_workers(self, count: int) -> None:
        with self._lock:
            self._workers += count
            self._report()

    def _now_micros(self) -> int:
        latest = self._latest
        return max(time.time_ns() // 1000 + latest["offset_micros"], latest["time_micros"])

    def _seconds_until(self, deadline: int) -> float:
        return min(max(deadline - self._now_micros(), 0) / 1e6, threading.TIMEOUT_MAX)

    def _set_timer(self, sleeper: object, wake: Callable[[], object], duration: Duration) -> int:
        micros = math.ceil(to_seconds(duration) * 1e6)
        with self._lock:
            deadline = self._now_micros() + micros
            if micros <= 0:
                wake()
                return deadline
            self._timers[wake] = _Timer(deadline, sleeper)
            self._woken.discard(sleeper)
            self._report()
        return deadline

    def _cancel_timer(self, wake: Callable[[], object]) -> None:
        with self._lock:
            if self._timers.pop(wake, None) is not None:
                self._report()

    def _fire_due_timers(self) -> None:
        with self._lock:
            if self._wake_sleepers():
                self._report()

    def _wake_sleepers(self) -> bool:
        now = self._now_micros()
        due = [wake for wake, timer in self._timers.items() if timer.deadline_micros <= now]
        for wake in due:
            self._woken.add(self._timers.pop(wake).sleeper)
            wake()
        return bool(due)

    def _receive(self, line: bytes) -> None:
        latest = json.loads(line)
        with self._lock:
            if latest["offset_micros"] > self._latest["offset_micros"]:
                self._woken.clear()
            self._latest = latest
            self._wake_sleepers()
            self._report()

    def _report(self) -> None:
        earliest = min((timer.deadline_micros for timer in self._timers.values()), default=None)
        # A later time does not fit the protocol, and no advance reaches it.
        earliest = None if earliest is None else min(earliest, 2**63 - 1)
        report = {
            "seen": self._latest["sequence"],
            "next_micros": earliest,
            "busy": bool(self._woken),
            "working": self._workers > 0,
        }
        assert self._process.stdin
        # The program has ended if the clock is closed or the cluster has stopped.
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(f"{json.dumps(report)}\n".encode())
            self._process.stdin.flush()

    def _follow(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            if line.endswith(b"\n"):
                self._receive(line)
        with self._lock, contextlib.suppress(OSError):
            # This closes the pipes and waits for the program.
            self._process.__exit__(None, None, None)
