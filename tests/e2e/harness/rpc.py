"""A gRPC client for any method that reflection shows."""

from collections.abc import Mapping
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import MethodDescriptor

from harness.grpcurl import grpcurl
from harness.programs import run
from harness.waiting import PATIENCE_SECONDS
from harness.wire import Wire


class Rpc:
    def __init__(self, wire: Wire) -> None:
        self.wire, saved = wire, wire.cluster.dir.parent / "descriptors"
        program, *rest = grpcurl(wire.cluster, "describe")
        run(program, f"-protoset-out={saved}", *rest)
        pool = descriptor_pool.DescriptorPool()
        files = descriptor_pb2.FileDescriptorSet.FromString(saved.read_bytes()).file
        self.methods: dict[str, MethodDescriptor] = {
            f"{service.full_name}/{method.name}": method
            for file in files
            for service in pool.AddSerializedFile(file.SerializeToString()).services_by_name.values()
            for method in service.methods
        }
        trust = grpc.ssl_channel_credentials(wire.authority.encode())
        self.channel = grpc.secure_channel(f"127.0.0.1:{wire.cluster.port}", trust, [("grpc.enable_http_proxy", 0)])

    def call(self, method: str, request: Mapping[str, Any], token: str | None = None) -> tuple[str, str]:
        """The code and the message of an error, or OK at the first reply. The empty token is none."""
        kind = message_factory.GetMessageClass(self.methods[method].input_type)
        message = json_format.ParseDict(request, kind()).SerializeToString()
        token = self.wire.token if token is None else token
        metadata = [("authorization", f"Bearer {token}")] if token else []
        replies = self.channel.stream_stream(f"/{method}")(iter([message]), PATIENCE_SECONDS, metadata)
        try:
            next(replies, None)
            return "OK", ""
        except grpc.RpcError as error:
            return error.code().name, error.details()
        finally:
            replies.cancel()
