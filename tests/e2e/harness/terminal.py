"""A program that runs on a pseudo-terminal."""

import contextlib
import fcntl
import os
import pty
import struct
import subprocess
import termios
from collections.abc import Iterator, Mapping

from harness.waiting import TIMEOUT_SECONDS, eventually


class Terminal:
    """The user's end of the terminal."""

    def __init__(self, descriptor: int, child: subprocess.Popen[bytes]) -> None:
        self.descriptor = descriptor
        self.child = child
        self.seen = bytearray()

    def has_printed(self, text: bytes) -> bool:
        with contextlib.suppress(BlockingIOError):
            self.seen.extend(os.read(self.descriptor, 4096))
        return text in self.seen

    def wait_for(self, text: bytes) -> None:
        eventually(f"the terminal shows {text!r}", lambda: self.has_printed(text))

    def type(self, text: bytes) -> None:
        os.write(self.descriptor, text)

    def wait(self) -> int:
        return self.child.wait(TIMEOUT_SECONDS)


def resize(descriptor: int, rows: int, columns: int) -> None:
    fcntl.ioctl(descriptor, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


@contextlib.contextmanager
def on_terminal(*command: str, env: Mapping[str, str]) -> Iterator[Terminal]:
    """Runs the command on a terminal of 30 rows and 100 columns."""
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    resize(ours, 30, 100)
    child = subprocess.Popen(command, env={**os.environ, **env}, stdin=theirs, stdout=theirs, stderr=theirs)
    terminal = Terminal(ours, child)
    try:
        yield terminal
    finally:
        # pytest shows this for a failed test only.
        print(bytes(terminal.seen))
        child.kill()
        child.wait()
        os.close(ours)
        os.close(theirs)
