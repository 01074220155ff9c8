"""The limits in docs/limits.md, each passed against a server whose memory is capped."""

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
from harness.grpcurl import CONFIG_MAPS
from harness.rpc import Rpc
from harness.waiting import eventually
from harness.wire import Http2, Wire, answer_on, read_to_the_end

MIB = 1 << 20
MEMORY_CAP = 1024 * MIB
MAPS = "/api/v1/namespaces/default/configmaps"
PODS = "/api/v1/namespaces/default/pods"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
GRPC = ("content-type", "application/grpc")
GOAWAY = bytes.fromhex("000008 07 00 00000000")
MAP = {"resource": CONFIG_MAPS, "namespace": "default", "name": "a"}

Start = Callable[..., Wire]


@pytest.fixture
def start(unstarted: Cluster, monkeypatch: pytest.MonkeyPatch) -> Iterator[Start]:
    # The cap counts mapped memory, and the allocator would map all of it at once.
    monkeypatch.setenv("MIMALLOC_ARENA_RESERVE", "32MiB")

    def started(*flags: str) -> Wire:
        unstarted.up("--memory", "--api-only", *flags)
        resource.prlimit(unstarted.server.child.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        wire = Wire(unstarted)
        wire.json("POST", MAPS, config_map("a"))
        return wire

    yield started
    unstarted.server.check_alive()
    # An allocator may have mapped its room before the cap was set.
    status = Path(f"/proc/{unstarted.server.child.pid}/status").read_text()
    peak = int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0]) << 10
    print(f"the server's memory peaked at {peak // MIB} MiB")
    assert peak < MEMORY_CAP


def config_map(name: str, size: int = 0, letter: str = "x") -> dict[str, object]:
    return {"metadata": {"name": name}, "data": {"k": letter * size}}


def is_connected(stream: socket.socket) -> bool:
    """Whether the server still has its end open, asked without reading."""
    ports = f":{stream.getpeername()[1]:04X} 0100007F:{stream.getsockname()[1]:04X} 01 "
    return ports in Path("/proc/net/tcp").read_text()


def test_what_is_too_large_deep_or_costly_is_refused_on_both_fronts(start: Start) -> None:
    wire = start()
    rpc = Rpc(wire)
    copy = {"op": "copy", "from": "/metadata", "path": "/metadata/x"}
    for body, code, cause in [
        (json.dumps(config_map("b", 3 * MIB)), 413, "limit is 3145728"),
        ("[" * MIB, 400, "recursion limit|max depth"),
        ('{"a":' * 110 + "1" + "}" * 110, 400, "more than 100 levels"),
    ]:
        answer = wire.call("POST", MAPS, body)
        assert answer.code == code and re.search(cause, answer.text), answer
        assert re.search(cause, rpc.call("coracle.v1.Api/Create", {**MAP, "json": body})[1])
    for operations, code, cause in [
        ([{"op": "test", "path": "/none"}] * 10_001, 413, "may have 10000 operations"),
        ([{**copy, "path": f"/metadata/{n}"} for n in range(60)], 422, "copies may add 3145728 bytes"),
    ]:
        answer = wire.call("PATCH", f"{MAPS}/a", operations, content_type="application/json-patch+json")
        assert answer.code == code and cause in answer.text, answer
        patch = {**MAP, "type": "PATCH_TYPE_JSON", "json": json.dumps(operations)}
        assert cause in rpc.call("coracle.v1.Api/Patch", patch)[1]

    bomb = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 40))
    assert "excessive aliasing" in wire.call("POST", MAPS, bomb, content_type="application/yaml").text
    assert rpc.call("coracle.v1.Api/Create", {**MAP, "json": " " * 5 * MIB})[0] == "OUT_OF_RANGE"
    assert rpc.call("grpc.health.v1.Health/Check", {"service": "x" * 2000}, token="")[0] == "OUT_OF_RANGE"
    selection = {"resource": CONFIG_MAPS, "selection": {"label_selector": "a," * 40_000}}
    assert "longer than 65536 bytes" in rpc.call("coracle.v1.Api/List", selection)[1]

    endless = wire.begin("POST", MAPS, "Transfer-Encoding: chunked")
    endless.sendall((b"100000\r\n" + b" " * MIB + b"\r\n") * 4)
    assert answer_on(endless).code == 413
    assert [each["data"] for each in wire.json("GET", MAPS)["items"]] == [{"k": ""}]


def test_a_small_body_cannot_swell(start: Start) -> None:
    wire = start()
    swelling = '{"metadata": {"name": "p"}, "spec": {"containers": [' + "{}," * 100_000 + "{}]}}"
    answer = wire.call("POST", PODS, swelling)
    assert answer.code == 400 and "objects in its lists" in answer.text, answer.text[:1000]


# Kubernetes prices the sum of two strings by their length, but that of two untyped values at one unit.
@pytest.mark.parametrize(("term", "limit"), [("string(s)", "cost limit exceeded"), ("s", "too much memory")])
def test_an_expression_is_stopped_at_its_limits(start: Start, term: str, limit: str) -> None:
    wire, base = start(), "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
    doubling = "[object.data.k]" + f".map(s, {term} + {term})" * 40 + ".size() > 0"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": doubling}]}
    wire.json("POST", f"{base}ies", {"metadata": {"name": "p"}, "spec": spec})
    binding = {"policyName": "p", "validationActions": ["Deny"]}
    wire.json("POST", f"{base}ybindings", {"metadata": {"name": "p"}, "spec": binding})
    answer = wire.call("POST", MAPS, config_map("b", 1000))
    assert answer.code == 422 and limit in answer.text, answer


def test_a_head_has_room_for_a_long_selector_and_no_more(start: Start) -> None:
    wire = start()
    long = f"{MAPS}?labelSelector={quote('a notin (' + ','.join(f'value-{n}' for n in range(4000)) + ')')}"
    connection = Http2(wire)
    assert wire.call("GET", long).code == 200
    assert connection.head(connection.open("GET", long))[":status"] == "200"
    assert answer_on(wire.begin("GET", f"{MAPS}?labelSelector={'a' * 70_000}")).code == 414
    assert answer_on(wire.begin("GET", MAPS, *(f"X-{n}: x" for n in range(100)))).code == 431
    large = [(f"x-{n}", "0" * 10_000) for n in range(14)]
    assert connection.head(connection.open("GET", MAPS, *large))[":status"] == "431"
    unending = wire.tls()
    unending.sendall(b"GET / HTTP/1.1\r\nX: ".ljust(128 << 10, b"x"))
    assert answer_on(unending).code == 431


def test_past_the_requests_in_flight_come_429s_except_for_what_must_go_on(start: Start) -> None:
    wire = start("--max-requests-inflight=3")
    rpc = Rpc(wire)
    watches = [wire.begin("GET", f"{MAPS}?watch=1") for _ in range(5)]
    assert all(each.recv(12) == b"HTTP/1.1 200" for each in watches)
    # The server asks for a body once it has let the request in.
    held = [wire.begin("POST", MAPS, "Content-Length: 2", "Expect: 100-continue") for _ in range(3)]
    assert all(each.recv(100).startswith(b"HTTP/1.1 100") for each in held)

    for answer in (wire.call("GET", MAPS), wire.call("POST", MAPS, config_map("b", 2 * MIB))):
        assert (answer.code, answer.retry_after) == (429, "1") and "3 requests are in flight" in answer.text
    assert rpc.call("coracle.v1.Api/Get", MAP)[0] == "RESOURCE_EXHAUSTED"

    wire.json("PUT", f"{LEASES}/leader", wire.json("POST", LEASES, {"metadata": {"name": "leader"}}))
    leases = {"group": "coordination.k8s.io", "version": "v1", "plural": "leases"}
    assert rpc.call("coracle.v1.Api/Get", {**MAP, "resource": leases, "name": "leader"})[0] == "OK"
    assert rpc.call("coracle.v1.Api/Watch", {"resource": CONFIG_MAPS})[0] == "OK"
    assert wire.begin("GET", f"{MAPS}?watch=1").recv(12) == b"HTTP/1.1 200"
    assert wire.call("GET", "/readyz").code == 200
    assert wire.call("GET", PODS, impersonate_user="system:coracle:scheduler").code == 200

    held[0].close()
    eventually("there is room again", lambda: wire.call("GET", MAPS).code == 200)


def test_large_bodies_and_unread_replies_share_an_allowance(start: Start) -> None:
    wire = start()
    for name in "bcd":
        wire.json("POST", MAPS, config_map(name, 1_000_000))

    senders = [wire.begin("POST", MAPS, f"Content-Length: {3 * MIB}") for _ in range(110)]
    for each in senders:
        each.sendall(b" " * (3 * MIB - 1))
    eventually("a large body is refused", lambda: wire.call("PUT", f"{MAPS}/b", config_map("b", 10**6)).code == 429)
    for each in senders:
        each.close()
    eventually("there is room again", lambda: wire.call("GET", MAPS).code == 200)

    reader = Http2(wire)
    codes = [reader.head(reader.open("GET", MAPS))[":status"] for _ in range(110)]
    assert (codes[0], codes[-1]) == ("200", "429")
    assert "unread replies fill 256 MiB" in wire.call("GET", MAPS).text
    wire.json("PUT", f"{MAPS}/a", config_map("a", 10))
    reader.socket.close()
    eventually("there is room again", lambda: wire.call("GET", MAPS).code == 200)


def test_those_who_stall_are_let_go_but_a_quiet_watch_stays(start: Start) -> None:
    wire = start("--body-timeout=2s", "--idle-timeout=3s")
    watch, mute = wire.begin("GET", f"{PODS}?watch=1"), wire.tcp()
    watching = Http2(wire)
    quiet = watching.open("GET", f"{PODS}?watch=1")

    slow_body = wire.begin("POST", MAPS, "Content-Length: 100")
    slow_call = Http2(wire)
    call = slow_call.open("POST", "/coracle.v1.Api/Get", GRPC, ends=False)
    stream = watching.open("POST", "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", GRPC, ends=False)
    slow_head, silent, used = wire.tls(), wire.tls(), wire.begin("GET", "/livez")
    slow_head.sendall(b"GET / HTTP/1.1\r\nHost:")

    late = answer_on(slow_body)
    assert late.code == 504 and "did not arrive within 2s" in late.text
    assert slow_call.head(call)["grpc-status"] == "4"
    assert GOAWAY in read_to_the_end(slow_call.socket)
    assert answer_on(used).code == 200
    for each in (slow_head, silent, used, mute):
        read_to_the_end(each)

    wire.json("POST", PODS, {"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c", "image": "i"}]}})
    assert b"ADDED" in watching.next(DataReceived, quiet).data
    assert any(b"ADDED" in chunk for chunk in iter(lambda: watch.recv(1 << 16), b""))
    assert not watching.state.streams[stream].closed


def test_watchers_that_never_read_cost_the_others_nothing(start: Start) -> None:
    wire = start()
    for n in range(12):
        wire.json("POST", MAPS, config_map(f"large-{n}", 1_000_000))
    deaf = Http2(wire)
    assert {deaf.head(deaf.open("GET", f"{MAPS}?watch=1"))[":status"] for _ in range(100)} == {"200"}

    connection = wire.http1()
    path = f"{MAPS}?watch=1&fieldSelector=metadata.name=a"
    connection.request("GET", path, headers={"Authorization": f"Bearer {wire.token}"})
    events = connection.getresponse()
    assert json.loads(events.readline())["type"] == "ADDED"
    for letter in "xyz":
        wire.json("PUT", f"{MAPS}/a", config_map("a", 1_000_000, letter))
        assert json.loads(events.readline())["object"]["data"]["k"][0] == letter


def test_a_reply_that_is_not_read_is_dropped(start: Start) -> None:
    wire = start("--idle-timeout=3s")
    for n in range(16):
        wire.json("POST", MAPS, config_map(f"large-{n}", 1_000_000))
    shared = Http2(wire)
    quiet = shared.open("GET", f"{PODS}?watch=1")
    paths = (MAPS, f"{MAPS}?watch=1")
    streams, sockets = [shared.open("GET", path) for path in paths], [wire.begin("GET", path) for path in paths]
    assert all(map(is_connected, sockets))

    for stream in streams:
        shared.next(StreamReset, stream)
    eventually("the server hangs up", lambda: not any(map(is_connected, sockets)))
    wire.json("POST", PODS, {"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c", "image": "i"}]}})
    assert b"ADDED" in shared.next(DataReceived, quiet).data
