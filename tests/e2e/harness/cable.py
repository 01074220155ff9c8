"""A TCP relay on loopback that a test can cut, and that can lose or hold up one large request."""

import socket
import threading
from contextlib import suppress

LARGE_BYTES = 8000


class Cable:
    def __init__(self, port: int) -> None:
        self.target, self.listener = ("127.0.0.1", port), socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self.listener.getsockname()[1]}"
        self.is_cut, self.trap = False, ""
        self.sprung, self.released, self.answered = threading.Event(), threading.Event(), threading.Event()
        self.sockets: list[socket.socket] = []
        threading.Thread(target=self.accept, daemon=True).start()

    def cut(self) -> None:
        self.is_cut = True
        while self.sockets:
            with suppress(OSError):
                self.sockets.pop().shutdown(socket.SHUT_RDWR)

    def mend(self) -> None:
        self.is_cut = False

    def lose_a_reply(self) -> None:
        """The next large request arrives, and nothing more comes back on its connection."""
        self.trap = "lose"

    def hold_a_request(self) -> None:
        """The next large request waits for `released`, even if its sender is gone by then."""
        self.trap = "hold"

    def close(self) -> None:
        self.released.set()
        self.cut()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self.carry, args=[self.listener.accept()[0]], daemon=True).start()

    def carry(self, near: socket.socket) -> None:
        is_trapped = threading.Event()

        def replies() -> None:
            with suppress(OSError):
                while data := far.recv(1 << 16):
                    if not is_trapped.is_set():
                        near.sendall(data)
                    elif self.released.is_set():
                        self.answered.set()
                near.shutdown(socket.SHUT_RDWR)

        with suppress(OSError), near, socket.create_connection(self.target) as far:
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.sockets += [near, far]
            threading.Thread(target=replies, daemon=True).start()
            while not self.is_cut and (data := near.recv(1 << 16)):
                if len(data) > LARGE_BYTES and (trap := self.trap):
                    self.trap = ""
                    is_trapped.set()
                    self.sprung.set()
                    if trap == "hold":
                        self.released.wait()
                far.sendall(data)
            far.shutdown(socket.SHUT_RDWR)
