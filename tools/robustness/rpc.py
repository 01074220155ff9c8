"""The checker's gRPC client."""

import json
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
from grpc_status import rpc_status

from .connection import SHARED_SELECTOR, TIMEOUT_SECONDS, Credentials, RequestError, body, version
from .history import Operation, Version

# grpcio-tools compiles the definitions as they are imported, and looks for them on the module path.
sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
pb: Any
services: Any
pb, services = grpc.protos_and_services("coracle/v1/api.proto")

CONFIG_MAPS = pb.Resource(version="v1", plural="configmaps")
WATCH_SECONDS = 5
# A retry would send one request twice. A connection shared between channels would keep its reconnect back-off.
OPTIONS = [("grpc.enable_retries", 0), ("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]


@contextmanager
def _as_request_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RequestError(0, type(error).__name__) from error
    except grpc.RpcError as error:
        call: Any = error
        envelope = rpc_status.from_call(call)
        status = pb.Status()
        if envelope and any(detail.Unpack(status) for detail in envelope.details):
            raise RequestError(status.code, status.reason, status.message) from error
        raise RequestError(0, call.code().name) from error


class GrpcConfigMapClient:
    def __init__(self, address: str, credentials: Credentials, namespace: str) -> None:
        self.name = f"gRPC {address}"
        self._namespace = namespace
        host, port = address.rsplit(":", 1)
        # A channel connects lazily, which would turn each call to a dead server into one of unknown outcome.
        with _as_request_error():
            socket.create_connection((host, int(port)), TIMEOUT_SECONDS).close()
        trust = grpc.ssl_channel_credentials(credentials.authority.encode())
        self._channel = grpc.secure_channel(address, trust, OPTIONS)
        self._api = services.ApiStub(self._channel)
        self._metadata = [("authorization", f"Bearer {credentials.token}")]

    def _call(self, method: str, timeout: float = TIMEOUT_SECONDS, **fields: Any) -> Any:
        request = getattr(pb, f"{method}Request")(resource=CONFIG_MAPS, **fields)
        return getattr(self._api, method)(request, metadata=self._metadata, timeout=timeout)

    def _selection(self, everything: bool) -> Any:
        return pb.Selection(namespace=self._namespace, label_selector="" if everything else SHARED_SELECTOR)

    def perform(self, operation: Operation, page: int) -> None:
        fields: dict[str, Any] = {"namespace": self._namespace}
        fields |= {} if operation.verb == "create" else {"name": operation.key}
        with _as_request_error():
            match operation.verb:
                case "list":
                    chunks = list(self._call("List", selection=self._selection(operation.everything)))
                    operation.versions = [version(json.loads(each.json)) for chunk in chunks for each in chunk.objects]
                    operation.revision = chunks[0].revision
                case "get":
                    operation.versions = [version(json.loads(self._call("Get", **fields).object.json))]
                case "delete":
                    answer = self._call("Delete", **fields, options=pb.DeleteOptions(if_revision=operation.expect))
                    last = version(json.loads(answer.object.json), deleted=True)
                    operation.versions = [last]
                    operation.revision = last.revision
                    operation.uid = last.uid
                case verb:
                    fields |= {"type": pb.PATCH_TYPE_MERGE} if verb == "patch" else {}
                    answer = self._call(verb.capitalize(), **fields, json=json.dumps(body(operation)))
                    written = version(json.loads(answer.object.json))
                    operation.versions = [written]
                    operation.revision = written.revision

    def watch(self, after: int, everything: bool) -> Iterator[tuple[str, int, Version | None]]:
        selection = self._selection(everything)
        with _as_request_error():
            for event in self._call("Watch", WATCH_SECONDS, selection=selection, after_revision=after, bookmarks=True):
                kind = pb.EventType.Name(event.type).removeprefix("EVENT_TYPE_")
                changed = version(json.loads(event.object.json), kind == "DELETED") if event.object.json else None
                yield kind, event.revision, changed

    def close(self) -> None:
        self._channel.close()
