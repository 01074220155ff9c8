"""Low-level HTTP clients, for tests that must choose each byte that they send and when they read."""

import json
import socket
import ssl
from http.client import HTTPResponse, HTTPSConnection
from typing import Any, NamedTuple

import h2.connection
import h2.events

from harness.cluster import Cluster
from harness.waiting import TIMEOUT_SECONDS


class Response(NamedTuple):
    code: int
    text: str
    retry_after: str | None

    @classmethod
    def of(cls, response: HTTPResponse) -> "Response":
        return cls(response.status, response.read().decode(errors="replace"), response.getheader("Retry-After"))


class RawClient:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        connection = cluster.connection()
        self.authority = connection["CORACLE_CA"]
        self.token = connection["CORACLE_TOKEN"]
        self.contexts = {name: ssl.create_default_context(cadata=self.authority) for name in ("http/1.1", "h2")}
        for name, context in self.contexts.items():
            context.set_alpn_protocols([name])

    def tcp(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.cluster.port), TIMEOUT_SECONDS)

    def tls(self, protocol: str = "http/1.1") -> ssl.SSLSocket:
        return self.contexts[protocol].wrap_socket(self.tcp(), server_hostname="127.0.0.1")

    def http1(self) -> HTTPSConnection:
        return HTTPSConnection(
            "127.0.0.1", self.cluster.port, context=self.contexts["http/1.1"], timeout=TIMEOUT_SECONDS
        )

    def call(self, method: str, path: str, body: Any = None, **headers: str) -> Response:
        """Sends a request as the administrator. A body that is not text is sent as JSON. Keywords become headers."""
        connection = self.http1()
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        text = body if isinstance(body, str | bytes | None) else json.dumps(body)
        try:
            connection.request(method, path, text, {"authorization": f"Bearer {self.token}", **named})
            return Response.of(connection.getresponse())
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


def read_response(stream: socket.socket) -> Response:
    response = HTTPResponse(stream)
    response.begin()
    return Response.of(response)


def read_to_the_end(stream: socket.socket) -> bytes:
    """Returns everything that the server sent before it closed the connection."""
    received = b""
    try:
        while chunk := stream.recv(1 << 20):
            received += chunk
    except ConnectionResetError:
        pass
    return received


class Http2:
    """A connection that answers pings, but never enlarges a stream's flow-control window."""

    def __init__(self, raw_client: RawClient) -> None:
        self.raw_client = raw_client
        self.socket = raw_client.tls("h2")
        self.state = h2.connection.H2Connection()
        self.events: list[h2.events.Event] = []
        self.state.initiate_connection()
        self.state.increment_flow_control_window(1 << 30)
        self.socket.sendall(self.state.data_to_send())

    def open(self, method: str, path: str, *headers: tuple[str, str], ends: bool = True) -> int:
        stream = self.state.get_next_available_stream_id()
        head = [(":method", method), (":path", path), (":scheme", "https"), (":authority", "test")]
        self.state.send_headers(stream, [*head, ("authorization", f"Bearer {self.raw_client.token}"), *headers], ends)
        self.socket.sendall(self.state.data_to_send())
        return stream

    def next(self, kind: type[h2.events.Event], stream: int | None = None) -> Any:
        """Waits for an event of this type on this stream, and removes it from `events`."""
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
