"""A TCP proxy between one component and the API server, which can delay traffic."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

LINGER_SECONDS = 1


class Proxy:
    """Data that the proxy holds back is delivered later, even if its sender has been killed by then."""

    def __init__(self, server: str) -> None:
        host, port = server.rsplit(":", 1)
        self._server = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        self._requests = threading.Event()
        self._responses = threading.Event()
        self.held_bytes = 0
        """How many bytes of requests have been held back since the last `hold`."""
        self.connections = 0
        """How many connections still have something to deliver to the server."""
        self._counting = threading.Lock()
        self.heal()
        threading.Thread(target=self._accept, daemon=True).start()

    def hold(self, responses_too: bool) -> None:
        self.held_bytes = 0
        self._requests.clear()
        if responses_too:
            self._responses.clear()

    def heal(self) -> None:
        self._requests.set()
        self._responses.set()

    def heal_for_new_connections(self) -> Callable[[], None]:
        """Lets new connections through. Returns a function that delivers what the older connections hold."""
        held = self._requests
        self._requests = threading.Event()
        self.heal()
        return held.set

    def close(self) -> None:
        self.heal()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        requests = self._requests
        with self._counting:
            self.connections += 1
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            waiting: SimpleQueue[bytes] = SimpleQueue()
            threading.Thread(target=self._read_requests, args=[client, waiting], daemon=True).start()
            responding = threading.Thread(target=self._relay_responses, args=[server, client], daemon=True)
            responding.start()
            while chunk := waiting.get():
                requests.wait()
                server.sendall(chunk)
            # Close late too. A server that sees the connection close drops the requests that it has just read.
            responding.join(LINGER_SECONDS)
            server.shutdown(socket.SHUT_RDWR)
        with self._counting:
            self.connections -= 1

    def _read_requests(self, client: socket.socket, waiting: SimpleQueue[bytes]) -> None:
        with suppress(OSError):
            while chunk := client.recv(1 << 16):
                self.held_bytes += 0 if self._requests.is_set() else len(chunk)
                waiting.put(chunk)
        waiting.put(b"")

    def _relay_responses(self, server: socket.socket, client: socket.socket) -> None:
        with suppress(OSError):
            while chunk := server.recv(1 << 16):
                self._responses.wait()
                with suppress(OSError):
                    client.sendall(chunk)
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
