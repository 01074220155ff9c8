"""Logs and exec through either server, wherever the agent dialled. Port-forward upgrades a connection as exec does."""

import sys
import threading
from contextlib import contextmanager, suppress
from queue import Queue

import grpc
from harness.pair import FOLLOWER, WRITER, named
from harness.programs import ROOT, run
from harness.waiting import PATIENCE_SECONDS, eventually

sys.path.append(str(ROOT / "proto"))
pb, services = grpc.protos_and_services("coracle/v1/node_stream.proto")


@contextmanager
def agent(pair, index):
    """Stands in for an agent with a runtime: a command shouts its input back. Gives an event for its stream's end."""
    outgoing, ended = Queue(), threading.Event()

    def serve(frames):
        with suppress(grpc.RpcError):
            for frame in frames:
                replies = {
                    "open": [{"accepted": {}}],
                    "data": [{"data": frame.data.upper()}],
                    "end_of_data": [{"end": {}}],
                }.get(frame.WhichOneof("content"), [])
                if frame.open.HasField("log"):
                    replies += [{"data": b"a line\n"}, {"end": {}}]
                for reply in replies:
                    outgoing.put(pb.NodeFrame(session=frame.session, **reply))
        ended.set()

    tls = grpc.ssl_channel_credentials(pair.credentials.authority.encode())
    with grpc.secure_channel(pair.addresses[index], tls, [("grpc.enable_http_proxy", 0)]) as channel:
        outgoing.put(pb.NodeFrame(node="node01"))
        token = [("authorization", f"Bearer {pair.credentials.token}")]
        frames = services.NodeStreamStub(channel).Serve(iter(outgoing.get, None), metadata=token)
        threading.Thread(target=serve, args=[frames], daemon=True).start()
        try:
            yield ended
        finally:
            outgoing.put(None)


def test_streams_meet_at_the_writer_and_end_with_its_term(start):
    pair = start("--disable-admission-plugins=ServiceAccount")
    pair.call(FOLLOWER, "POST", "/api/v1/nodes", named("node01"))
    spec = {"nodeName": "node01", "containers": [{"name": "app", "image": "app"}]}
    pair.call(FOLLOWER, "POST", "/api/v1/namespaces/default/pods", named("web", spec=spec))

    def check(index, websockets):
        kubectl = pair.kubectl(index)
        eventually("the agent has dialled", lambda: kubectl.succeeds("logs", "web"))
        assert kubectl("logs", "web") == "a line\n"
        env = kubectl.env | {"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": websockets}
        assert run(kubectl.program, "exec", "-i", "web", "--", "shout", env=env, stdin="hello") == "HELLO"

    with agent(pair, FOLLOWER) as ended:
        check(FOLLOWER, websockets="true")
        check(FOLLOWER, websockets="false")
        check(WRITER, websockets="true")
        pair.pause(WRITER)
        try:
            assert ended.wait(PATIENCE_SECONDS)
            eventually("the other server writes", lambda: pair.writer() == FOLLOWER)
        finally:
            pair.resume(WRITER)
    pair.put(WRITER, "deposed")
    with agent(pair, FOLLOWER):
        check(WRITER, websockets="true")
