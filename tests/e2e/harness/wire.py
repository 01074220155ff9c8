"""A server's port, for tests that must choose each byte that they send and when they read."""

import json
import socket
import ssl
from http.client import HTTPResponse, HTTPSConnection
from typing import Any, NamedTuple

import h2.connection
import h2.events

from harness.cluster import Cluster
from harness.waiting import PATIENCE_SECONDS


class Answer(NamedTuple):
    code: int
    text: str
    retry_after: str | None

    @classmethod
    def of(cls, response: HTTPResponse) -> "Answer":
        return cls(response.status, response.read().decode(errors="replace"), response.getheader("Retry-After"))


class Wire:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, connection = cluster, cluster.connection()
        self.authority, self.token = connection["CORACLE_CA"], connection["CORACLE_TOKEN"]
        self.contexts = {name: ssl.create_default_context(cadata=self.authority) for name in ("http/1.1", "h2")}
        for name, context in self.contexts.items():
            context.set_alpn_protocols([name])

    def tcp(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.cluster.port), PATIENCE_SECONDS)

    def tls(self, protocol: str = "http/1.1") -> ssl.SSLSocket:
        return self.contexts[protocol].wrap_socket(self.tcp(), server_hostname="127.0.0.1")

    def http1(self) -> HTTPSConnection:
        return HTTPSConnection(
            "127.0.0.1", self.cluster.port, context=self.contexts["http/1.1"], timeout=PATIENCE_SECONDS
        )

    def call(self, method: str, path: str, body: Any = None, **headers: str) -> Answer:
        """As the administrator. A body that is not text is sent as JSON, and `content_type` names a header."""
        connection = self.http1()
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        text = body if isinstance(body, str | bytes | None) else json.dumps(body)
        try:
            connection.request(method, path, text, {"authorization": f"Bearer {self.token}", **named})
            return Answer.of(connection.getresponse())
        finally:
            connection.close()

    def json(self, method: str, path: str, body: Any = None, **headers: str) -> Any:
        answer = self.call(method, path, body, **headers)
        assert answer.code < 300, answer.text[:1000]
        return json.loads(answer.text)

    def begin(self, method: str, path: str, *headers: str) -> ssl.SSLSocket:
        """Sends the head of an HTTP/1 request, and leaves the rest to the test."""
        stream = self.tls()
        lines = [f"{method} {path} HTTP/1.1", "Host: test", f"Authorization: Bearer {self.token}", *headers]
        stream.sendall("\r\n".join([*lines, "", ""]).encode())
        return stream


def answer_on(stream: socket.socket) -> Answer:
    response = HTTPResponse(stream)
    response.begin()
    return Answer.of(response)


def read_to_the_end(stream: socket.socket) -> bytes:
    """What came before the server hung up."""
    received = b""
    try:
        while chunk := stream.recv(1 << 20):
            received += chunk
    except ConnectionResetError:
        pass
    return received


class Http2:
    """A connection that answers pings, but gives a stream no more room than it began with."""

    def __init__(self, wire: Wire) -> None:
        self.wire, self.socket, self.state = wire, wire.tls("h2"), h2.connection.H2Connection()
        self.events: list[h2.events.Event] = []
        self.state.initiate_connection()
        self.state.increment_flow_control_window(1 << 30)
        self.socket.sendall(self.state.data_to_send())

    def open(self, method: str, path: str, *headers: tuple[str, str], ends: bool = True) -> int:
        stream = self.state.get_next_available_stream_id()
        head = [(":method", method), (":path", path), (":scheme", "https"), (":authority", "test")]
        self.state.send_headers(stream, [*head, ("authorization", f"Bearer {self.wire.token}"), *headers], ends)
        self.socket.sendall(self.state.data_to_send())
        return stream

    def next(self, kind: type[h2.events.Event], stream: int | None = None) -> Any:
        """Waits for such an event, and takes it."""
        while True:
            for event in self.events:
                if isinstance(event, kind) and getattr(event, "stream_id", None) == stream:
                    self.events.remove(event)
                    return event
            received = self.socket.recv(1 << 16)
            assert received, f"the connection closed before a {kind.__name__}"
            self.events += self.state.receive_data(received)
            self.socket.sendall(self.state.data_to_send())

    def head(self, stream: int) -> dict[str, str]:
        return {name.decode(): value.decode() for name, value in self.next(h2.events.ResponseReceived, stream).headers}
