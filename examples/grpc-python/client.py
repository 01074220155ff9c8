"""Creates a ConfigMap, shows why another is refused, then lists and watches them until Ctrl-C.

pip install -r examples/grpc-python/requirements.txt
. examples/connection.sh && python examples/grpc-python/client.py
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import grpc
from grpc_status import rpc_status

# grpcio-tools compiles the definitions as they are imported, and looks for them on the module path.
sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
pb: Any
services: Any
pb, services = grpc.protos_and_services("coracle/v1/api.proto")

NAMESPACE = "default"
CONFIG_MAPS = pb.Resource(version="v1", plural="configmaps")
SELECTION = pb.Selection(namespace=NAMESPACE)
CHANGES = {pb.EVENT_TYPE_ADDED: "added", pb.EVENT_TYPE_MODIFIED: "modified", pb.EVENT_TYPE_DELETED: "deleted"}
RETRY_PAUSE_SECONDS = 0.5


def setting(name: str) -> str:
    return os.environ.get(name) or sys.exit(f"error: {name} is not set: source examples/connection.sh")


def connect() -> Any:
    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials(setting("CORACLE_CA").encode()),
        grpc.access_token_call_credentials(setting("CORACLE_TOKEN")),
    )
    return services.ApiStub(grpc.secure_channel(setting("CORACLE_ADDRESS"), credentials))


def create(api: Any, body: dict[str, Any]) -> Any:
    request = pb.CreateRequest(resource=CONFIG_MAPS, namespace=NAMESPACE, json=json.dumps(body))
    return api.Create(request).object.metadata


def attached_status(error: Any) -> Any:
    """Returns the Kubernetes Status of a failed call. A connection error has none."""
    envelope = rpc_status.from_call(error)
    status = pb.Status()
    return status if envelope and any(detail.Unpack(status) for detail in envelope.details) else None


def list_all(api: Any) -> int:
    """Returns the revision of the list."""
    revision = 0
    for chunk in api.List(pb.ListRequest(resource=CONFIG_MAPS, selection=SELECTION)):
        revision = chunk.revision
        for each in chunk.objects:
            print("listed", each.metadata.name)
    return revision


def follow(api: Any) -> None:
    revision = 0
    while True:
        try:
            revision = revision or list_all(api)
            request = pb.WatchRequest(
                resource=CONFIG_MAPS, selection=SELECTION, after_revision=revision, bookmarks=True
            )
            events = api.Watch(request, wait_for_ready=True)
            events.initial_metadata()
            print("watching after revision", revision)
            for event in events:
                revision = event.revision
                if event.type in CHANGES:
                    print(CHANGES[event.type], event.object.metadata.name)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.OUT_OF_RANGE:
                print(f"revision {revision} is out of range: listing again")
                revision = 0
            elif error.code() != grpc.StatusCode.UNAVAILABLE and attached_status(error):
                raise
        time.sleep(RETRY_PAUSE_SECONDS)


def main() -> None:
    api = connect()
    created = create(api, {"metadata": {"generateName": "greeting-"}, "data": {"text": "hello"}})
    print(f"created {created.name} at revision {created.revision}")

    try:
        create(api, {"metadata": {"name": "Not A Name"}})
    except grpc.RpcError as error:
        if not (status := attached_status(error)):
            raise
        print("refused with", status.code, status.reason)
        for cause in status.causes:
            print(f"  {cause.reason} {cause.field}: {cause.message}")
    follow(api)


if __name__ == "__main__":
    try:
        main()
    except grpc.RpcError as failure:
        sys.exit(f"error: {failure.code().name}: {failure.details()}")
    except KeyboardInterrupt:
        pass
