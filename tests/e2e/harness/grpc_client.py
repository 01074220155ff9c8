"""A gRPC client for any method that reflection shows."""

from collections.abc import Mapping
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import MethodDescriptor

from harness.grpcurl import grpcurl
from harness.programs import run
from harness.raw_client import RawClient
from harness.waiting import TIMEOUT_SECONDS


class GrpcClient:
    def __init__(self, raw_client: RawClient) -> None:
        self.raw_client = raw_client
        saved = raw_client.cluster.dir.parent / "descriptors"
        program, *rest = grpcurl(raw_client.cluster, "describe")
        run(program, f"-protoset-out={saved}", *rest)
        pool = descriptor_pool.DescriptorPool()
        files = descriptor_pb2.FileDescriptorSet.FromString(saved.read_bytes()).file
        self.methods: dict[str, MethodDescriptor] = {
            f"{service.full_name}/{method.name}": method
            for file in files
            for service in pool.AddSerializedFile(file.SerializeToString()).services_by_name.values()
            for method in service.methods
        }
        trust = grpc.ssl_channel_credentials(raw_client.authority.encode())
        self.channel = grpc.secure_channel(
            f"127.0.0.1:{raw_client.cluster.port}", trust, [("grpc.enable_http_proxy", 0)]
        )

    def call(self, method: str, request: Mapping[str, Any], token: str | None = None) -> tuple[str, str]:
        """Returns an error's code and message, or OK after the first reply. An empty token makes an anonymous call."""
        kind = message_factory.GetMessageClass(self.methods[method].input_type)
        message = json_format.ParseDict(request, kind()).SerializeToString()
        token = self.raw_client.token if token is None else token
        metadata = [("authorization", f"Bearer {token}")] if token else []
        replies = self.channel.stream_stream(f"/{method}")(iter([message]), TIMEOUT_SECONDS, metadata)
        try:
            next(replies, None)
            return "OK", ""
        except grpc.RpcError as error:
            return error.code().name, error.details()
        finally:
            replies.cancel()
