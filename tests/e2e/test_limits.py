"""The limits in docs/limits.md, each exceeded on a server whose memory is capped."""

import json
import re
import resource
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import quote

import pytest
from h2.events import DataReceived, StreamReset
from harness.cluster import Cluster
from harness.grpc_client import GrpcClient
from harness.grpcurl import CONFIG_MAPS
from harness.raw_client import Http2, RawClient, read_response, read_to_the_end
from harness.waiting import eventually

MIB = 1 << 20
MEMORY_CAP = 1024 * MIB
MAPS = "/api/v1/namespaces/default/configmaps"
PODS = "/api/v1/namespaces/default/pods"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
GRPC = ("content-type", "application/grpc")
GOAWAY = bytes.fromhex("000008 07 00 00000000")
MAP = {"resource": CONFIG_MAPS, "namespace": "default", "name": "a"}

Start = Callable[..., RawClient]


@pytest.fixture
def start(new_cluster: Cluster, monkeypatch: pytest.MonkeyPatch) -> Iterator[Start]:
    # The cap counts mapped memory, and the allocator would map all of it at once.
    monkeypatch.setenv("MIMALLOC_ARENA_RESERVE", "32MiB")

    def started(*flags: str) -> RawClient:
        new_cluster.up("--memory", "--api-only", *flags)
        resource.prlimit(new_cluster.server.child.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        raw_client = RawClient(new_cluster)
        raw_client.json("POST", MAPS, config_map("a"))
        return raw_client

    yield started
    new_cluster.server.check_alive()
    # The allocator may have mapped memory before the cap was set, so check the peak as well.
    status = Path(f"/proc/{new_cluster.server.child.pid}/status").read_text()
    peak = int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0]) << 10
    print(f"the server's memory peaked at {peak // MIB} MiB")
    assert peak < MEMORY_CAP


def config_map(name: str, size: int = 0, letter: str = "x") -> dict[str, object]:
    return {"metadata": {"name": name}, "data": {"k": letter * size}}


def is_connected(stream: socket.socket) -> bool:
    """Whether the server still has its end open, asked without reading."""
    ports = f":{stream.getpeername()[1]:04X} 0100007F:{stream.getsockname()[1]:04X} 01 "
    return ports in Path("/proc/net/tcp").read_text()


def test_what_is_too_large_deep_or_costly_is_refused_over_rest_and_grpc(start: Start) -> None:
    raw_client = start()
    rpc = GrpcClient(raw_client)
    copy = {"op": "copy", "from": "/metadata", "path": "/metadata/x"}
    for body, code, cause in [
        (json.dumps(config_map("b", 3 * MIB)), 413, "limit is 3145728"),
        ("[" * MIB, 400, "recursion limit|max depth"),
        ('{"a":' * 110 + "1" + "}" * 110, 400, "more than 100 levels"),
    ]:
        answer = raw_client.call("POST", MAPS, body)
        assert answer.code == code and re.search(cause, answer.text), answer
        assert re.search(cause, rpc.call("coracle.v1.Api/Create", {**MAP, "json": body})[1])
    for operations, code, cause in [
        ([{"op": "test", "path": "/none"}] * 10_001, 413, "may have 10000 operations"),
        ([{**copy, "path": f"/metadata/{n}"} for n in range(60)], 422, "copies may add 3145728 bytes"),
    ]:
        answer = raw_client.call("PATCH", f"{MAPS}/a", operations, content_type="application/json-patch+json")
        assert answer.code == code and cause in answer.text, answer
        patch = {**MAP, "type": "PATCH_TYPE_JSON", "json": json.dumps(operations)}
        assert cause in rpc.call("coracle.v1.Api/Patch", patch)[1]

    bomb = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 40))
    assert "excessive aliasing" in raw_client.call("POST", MAPS, bomb, content_type="application/yaml").text
    assert rpc.call("coracle.v1.Api/Create", {**MAP, "json": " " * 5 * MIB})[0] == "OUT_OF_RANGE"
    assert rpc.call("grpc.health.v1.Health/Check", {"service": "x" * 2000}, token="")[0] == "OUT_OF_RANGE"
    selection = {"resource": CONFIG_MAPS, "selection": {"label_selector": "a," * 40_000}}
    assert "longer than 65536 bytes" in rpc.call("coracle.v1.Api/List", selection)[1]

    endless = raw_client.begin("POST", MAPS, "Transfer-Encoding: chunked")
    endless.sendall((b"100000\r\n" + b" " * MIB + b"\r\n") * 4)
    assert read_response(endless).code == 413
    assert [each["data"] for each in raw_client.json("GET", MAPS)["items"]] == [{"k": ""}]


def test_a_small_body_cannot_expand_into_a_huge_object(start: Start) -> None:
    raw_client = start()
    expanding = '{"metadata": {"name": "p"}, "spec": {"containers": [' + "{}," * 100_000 + "{}]}}"
    answer = raw_client.call("POST", PODS, expanding)
    assert answer.code == 400 and "objects in its lists" in answer.text, answer.text[:1000]


# Kubernetes prices the sum of two strings by their length, but that of two untyped values at one unit.
@pytest.mark.parametrize(("term", "limit"), [("string(s)", "cost limit exceeded"), ("s", "too much memory")])
def test_an_expression_is_stopped_at_its_limits(start: Start, term: str, limit: str) -> None:
    raw_client = start()
    base = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
    doubling = "[object.data.k]" + f".map(s, {term} + {term})" * 40 + ".size() > 0"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": doubling}]}
    raw_client.json("POST", f"{base}ies", {"metadata": {"name": "p"}, "spec": spec})
    binding = {"policyName": "p", "validationActions": ["Deny"]}
    raw_client.json("POST", f"{base}ybindings", {"metadata": {"name": "p"}, "spec": binding})
    answer = raw_client.call("POST", MAPS, config_map("b", 1000))
    assert answer.code == 422 and limit in answer.text, answer


def test_request_headers_have_room_for_a_long_selector_and_no_more(start: Start) -> None:
    raw_client = start()
    long = f"{MAPS}?labelSelector={quote('a notin (' + ','.join(f'value-{n}' for n in range(4000)) + ')')}"
    connection = Http2(raw_client)
    assert raw_client.call("GET", long).code == 200
    assert connection.head(connection.open("GET", long))[":status"] == "200"
    assert read_response(raw_client.begin("GET", f"{MAPS}?labelSelector={'a' * 70_000}")).code == 414
    assert read_response(raw_client.begin("GET", MAPS, *(f"X-{n}: x" for n in range(100)))).code == 431
    large = [(f"x-{n}", "0" * 10_000) for n in range(14)]
    assert connection.head(connection.open("GET", MAPS, *large))[":status"] == "431"
    unending = raw_client.tls()
    unending.sendall(b"GET / HTTP/1.1\r\nX: ".ljust(128 << 10, b"x"))
    assert read_response(unending).code == 431


def test_requests_over_the_in_flight_limit_get_429_unless_they_are_exempt(start: Start) -> None:
    raw_client = start("--max-requests-inflight=3")
    rpc = GrpcClient(raw_client)
    watches = [raw_client.begin("GET", f"{MAPS}?watch=1") for _ in range(5)]
    assert all(each.recv(12) == b"HTTP/1.1 200" for each in watches)
    # The server asks for a body once it has let the request in.
    held = [raw_client.begin("POST", MAPS, "Content-Length: 2", "Expect: 100-continue") for _ in range(3)]
    assert all(each.recv(100).startswith(b"HTTP/1.1 100") for each in held)

    for answer in (raw_client.call("GET", MAPS), raw_client.call("POST", MAPS, config_map("b", 2 * MIB))):
        assert (answer.code, answer.retry_after) == (429, "1") and "3 requests are in flight" in answer.text
    assert rpc.call("coracle.v1.Api/Get", MAP)[0] == "RESOURCE_EXHAUSTED"

    raw_client.json("PUT", f"{LEASES}/leader", raw_client.json("POST", LEASES, {"metadata": {"name": "leader"}}))
    leases = {"group": "coordination.k8s.io", "version": "v1", "plural": "leases"}
    assert rpc.call("coracle.v1.Api/Get", {**MAP, "resource": leases, "name": "leader"})[0] == "OK"
    assert rpc.call("coracle.v1.Api/Watch", {"resource": CONFIG_MAPS})[0] == "OK"
    assert raw_client.begin("GET", f"{MAPS}?watch=1").recv(12) == b"HTTP/1.1 200"
    assert raw_client.call("GET", "/readyz").code == 200
    assert raw_client.call("GET", PODS, impersonate_user="system:coracle:scheduler").code == 200

    held[0].close()
    eventually("there is room again", lambda: raw_client.call("GET", MAPS).code == 200)


def test_large_bodies_and_unread_replies_share_a_memory_budget(start: Start) -> None:
    raw_client = start()
    for name in "bcd":
        raw_client.json("POST", MAPS, config_map(name, 1_000_000))

    senders = [raw_client.begin("POST", MAPS, f"Content-Length: {3 * MIB}") for _ in range(110)]
    for each in senders:
        each.sendall(b" " * (3 * MIB - 1))
    eventually(
        "a large body is refused", lambda: raw_client.call("PUT", f"{MAPS}/b", config_map("b", 10**6)).code == 429
    )
    for each in senders:
        each.close()
    eventually("there is room again", lambda: raw_client.call("GET", MAPS).code == 200)

    reader = Http2(raw_client)
    codes = [reader.head(reader.open("GET", MAPS))[":status"] for _ in range(110)]
    assert (codes[0], codes[-1]) == ("200", "429")
    assert "unread replies fill 256 MiB" in raw_client.call("GET", MAPS).text
    raw_client.json("PUT", f"{MAPS}/a", config_map("a", 10))
    reader.socket.close()
    eventually("there is room again", lambda: raw_client.call("GET", MAPS).code == 200)


def test_stalled_clients_are_disconnected_but_an_idle_watch_is_not(start: Start) -> None:
    raw_client = start("--body-timeout=2s", "--idle-timeout=3s")
    watch = raw_client.begin("GET", f"{PODS}?watch=1")
    without_handshake = raw_client.tcp()
    watching = Http2(raw_client)
    quiet = watching.open("GET", f"{PODS}?watch=1")

    slow_body = raw_client.begin("POST", MAPS, "Content-Length: 100")
    slow_call = Http2(raw_client)
    call = slow_call.open("POST", "/coracle.v1.Api/Get", GRPC, ends=False)
    stream = watching.open("POST", "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", GRPC, ends=False)
    slow_head = raw_client.tls()
    silent = raw_client.tls()
    used = raw_client.begin("GET", "/livez")
    slow_head.sendall(b"GET / HTTP/1.1\r\nHost:")

    late = read_response(slow_body)
    assert late.code == 504 and "did not arrive within 2s" in late.text
    assert slow_call.head(call)["grpc-status"] == "4"
    assert GOAWAY in read_to_the_end(slow_call.socket)
    assert read_response(used).code == 200
    for each in (slow_head, silent, used, without_handshake):
        read_to_the_end(each)

    raw_client.json("POST", PODS, {"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c", "image": "i"}]}})
    assert b"ADDED" in watching.next(DataReceived, quiet).data
    assert any(b"ADDED" in chunk for chunk in iter(lambda: watch.recv(1 << 16), b""))
    assert not watching.state.streams[stream].closed


def test_watchers_that_never_read_cost_the_others_nothing(start: Start) -> None:
    raw_client = start()
    for n in range(12):
        raw_client.json("POST", MAPS, config_map(f"large-{n}", 1_000_000))
    never_reading = Http2(raw_client)
    assert {never_reading.head(never_reading.open("GET", f"{MAPS}?watch=1"))[":status"] for _ in range(100)} == {"200"}

    connection = raw_client.http1()
    path = f"{MAPS}?watch=1&fieldSelector=metadata.name=a"
    connection.request("GET", path, headers={"Authorization": f"Bearer {raw_client.token}"})
    events = connection.getresponse()
    assert json.loads(events.readline())["type"] == "ADDED"
    for letter in "xyz":
        raw_client.json("PUT", f"{MAPS}/a", config_map("a", 1_000_000, letter))
        assert json.loads(events.readline())["object"]["data"]["k"][0] == letter


def test_a_reply_that_is_not_read_is_dropped(start: Start) -> None:
    raw_client = start("--idle-timeout=3s")
    for n in range(16):
        raw_client.json("POST", MAPS, config_map(f"large-{n}", 1_000_000))
    shared = Http2(raw_client)
    quiet = shared.open("GET", f"{PODS}?watch=1")
    paths = (MAPS, f"{MAPS}?watch=1")
    streams = [shared.open("GET", path) for path in paths]
    sockets = [raw_client.begin("GET", path) for path in paths]
    assert all(map(is_connected, sockets))

    for stream in streams:
        shared.next(StreamReset, stream)
    eventually("the server hangs up", lambda: not any(map(is_connected, sockets)))
    raw_client.json("POST", PODS, {"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c", "image": "i"}]}})
    assert b"ADDED" in shared.next(DataReceived, quiet).data
