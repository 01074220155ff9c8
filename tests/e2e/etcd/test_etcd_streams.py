"""Logs and exec through either server, wherever the agent dialled. Port-forward upgrades a connection as exec does."""

import sys
import threading
from contextlib import contextmanager, suppress
from queue import Queue

import grpc
from harness.programs import run
from harness.server_pair import FOLLOWER, LEADER, named
from harness.waiting import TIMEOUT_SECONDS, eventually

from tools.launcher import ROOT

sys.path.append(str(ROOT / "proto"))
pb, services = grpc.protos_and_services("coracle/v1/node_stream.proto")


@contextmanager
def agent(pair, index):
    """A fake agent, whose commands echo their input in upper case. Yields an event that is set when its stream ends."""
    outgoing = Queue()
    ended = threading.Event()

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


def test_streams_go_through_the_leader_and_end_with_its_term(start):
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
        check(LEADER, websockets="true")
        pair.pause(LEADER)
        try:
            assert ended.wait(TIMEOUT_SECONDS)
            eventually("the other server writes", lambda: pair.leader() == FOLLOWER)
        finally:
            pair.resume(LEADER)
    pair.put(LEADER, "deposed")
    with agent(pair, FOLLOWER):
        check(LEADER, websockets="true")
