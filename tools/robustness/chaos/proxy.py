"""A stretch of network between one component and the API server."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

LINGER_SECONDS = 1


class Proxy:
    """What is held back arrives later, even if its sender has died by then."""

    def __init__(self, server: str) -> None:
        host, port = server.rsplit(":", 1)
        self._server = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        self._requests, self._answers = threading.Event(), threading.Event()
        self.held_bytes = 0
        """Of requests, since the last `hold`."""
        self.connections = 0
        """How many still have something to deliver to the server."""
        self._counting = threading.Lock()
        self.heal()
        threading.Thread(target=self._accept, daemon=True).start()

    def hold(self, answers_too: bool) -> None:
        self.held_bytes = 0
        self._requests.clear()
        if answers_too:
            self._answers.clear()

    def heal(self) -> None:
        self._requests.set()
        self._answers.set()

    def heal_for_new_connections(self) -> Callable[[], None]:
        """Returns the way to deliver what the older ones hold."""
        held, self._requests = self._requests, threading.Event()
        self.heal()
        return held.set

    def close(self) -> None:
        self.heal()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, client: socket.socket) -> None:
        requests = self._requests
        with self._counting:
            self.connections += 1
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            waiting: SimpleQueue[bytes] = SimpleQueue()
            threading.Thread(target=self._read_requests, args=[client, waiting], daemon=True).start()
            answering = threading.Thread(target=self._pass_answers, args=[server, client], daemon=True)
            answering.start()
            while chunk := waiting.get():
                requests.wait()
                server.sendall(chunk)
            # The news of the sender's death is late too. Otherwise the server would drop what it had just read.
            answering.join(LINGER_SECONDS)
            server.shutdown(socket.SHUT_RDWR)
        with self._counting:
            self.connections -= 1

    def _read_requests(self, client: socket.socket, waiting: SimpleQueue[bytes]) -> None:
        with suppress(OSError):
            while chunk := client.recv(1 << 16):
                self.held_bytes += 0 if self._requests.is_set() else len(chunk)
                waiting.put(chunk)
        waiting.put(b"")

    def _pass_answers(self, server: socket.socket, client: socket.socket) -> None:
        with suppress(OSError):
            while chunk := server.recv(1 << 16):
                self._answers.wait()
                with suppress(OSError):
                    client.sendall(chunk)
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
