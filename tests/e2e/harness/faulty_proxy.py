"""A TCP proxy on loopback that a test can cut. It can also delay one large request, or lose the reply to one."""

import socket
import threading
from contextlib import suppress

LARGE_BYTES = 8000


class FaultyProxy:
    def __init__(self, port: int) -> None:
        self.target = ("127.0.0.1", port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self.listener.getsockname()[1]}"
        self.is_cut = False
        self.fault = ""
        self.triggered = threading.Event()
        self.released = threading.Event()
        self.answered = threading.Event()
        self.sockets: list[socket.socket] = []
        threading.Thread(target=self.accept, daemon=True).start()

    def cut(self) -> None:
        self.is_cut = True
        while self.sockets:
            with suppress(OSError):
                self.sockets.pop().shutdown(socket.SHUT_RDWR)

    def reconnect(self) -> None:
        self.is_cut = False

    def lose_a_reply(self) -> None:
        """The next large request arrives, and nothing more comes back on its connection."""
        self.fault = "lose"

    def hold_a_request(self) -> None:
        """The next large request waits for `released`, even if its sender is gone by then."""
        self.fault = "hold"

    def close(self) -> None:
        self.released.set()
        self.cut()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self.relay, args=[self.listener.accept()[0]], daemon=True).start()

    def relay(self, client: socket.socket) -> None:
        is_affected = threading.Event()

        def replies() -> None:
            with suppress(OSError):
                while data := upstream.recv(1 << 16):
                    if not is_affected.is_set():
                        client.sendall(data)
                    elif self.released.is_set():
                        self.answered.set()
                client.shutdown(socket.SHUT_RDWR)

        with suppress(OSError), client, socket.create_connection(self.target) as upstream:
            for each in (client, upstream):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.sockets += [client, upstream]
            threading.Thread(target=replies, daemon=True).start()
            while not self.is_cut and (data := client.recv(1 << 16)):
                if len(data) > LARGE_BYTES and (fault := self.fault):
                    self.fault = ""
                    is_affected.set()
                    self.triggered.set()
                    if fault == "hold":
                        self.released.wait()
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)
