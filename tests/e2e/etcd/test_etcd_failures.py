"""Servers, etcd members and the links between them fail, and everything heals by itself."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest
from harness.server_pair import CONFIG_MAPS, FOLLOWER, LEADER, named, revision
from harness.waiting import TIMEOUT_SECONDS, eventually

from tools.launcher import built
from tools.robustness.checks import check
from tools.robustness.connection import RequestError
from tools.robustness.replicated import Etcd
from tools.robustness.run import RunOptions, run

LARGE = {"text": "x" * 12_000}


def test_the_checker_passes_while_servers_are_killed_and_paused(start):
    pair = start("--etcd-compaction-interval=1s")
    history = run(RunOptions(seed=32, kills=2, pauses=2, clients=4), pair.addresses, pair.credentials, pair)
    assert check(history) == {}
    assert sum(pair.log(index).read_text().count(": writing") for index in (LEADER, FOLLOWER)) > 2


def test_a_former_leader_shows_nothing_stale_and_its_late_commit_is_refused(start, etcd_proxy):
    pair = start(urls={LEADER: etcd_proxy.url})
    before = pair.put(LEADER, "shared", by="old")
    etcd_proxy.hold_a_request()
    with ThreadPoolExecutor() as threads, closing(pair.connect(LEADER)) as waiting:
        late = threads.submit(pair.refusal, LEADER, "POST", CONFIG_MAPS, named("late", data=LARGE))
        assert etcd_proxy.triggered.wait(TIMEOUT_SECONDS)
        pair.pause(LEADER)
        try:
            eventually("the other server writes", lambda: pair.leader() == FOLLOWER)
            # No revision has been written since, so only the leader's fencing check can reject this commit.
            etcd_proxy.released.set()
            assert etcd_proxy.answered.wait(TIMEOUT_SECONDS)
            assert pair.stored("head") == str(revision(before))
            after = pair.call(FOLLOWER, "PATCH", f"{CONFIG_MAPS}/shared", {"data": {"by": "new"}})
            read = threads.submit(waiting.call, "GET", f"{CONFIG_MAPS}/shared")
        finally:
            pair.resume(LEADER)
        assert read.result() == after if read.exception() is None else read.exception().code == 503
        assert late.result().code == 504 and "may or may not" in str(late.result())
    pair.put(LEADER, "through-the-former-leader")
    assert pair.names(LEADER) == pair.names(FOLLOWER) == ["shared", "through-the-former-leader"]
    assert pair.leader() == FOLLOWER


def test_a_commit_whose_answer_is_lost_happens_once_and_is_acknowledged(start, etcd_proxy):
    pair = start(urls={LEADER: etcd_proxy.url})
    since = revision(pair.put(LEADER, "before"))
    etcd_proxy.lose_a_reply()
    made = pair.once(LEADER, "POST", CONFIG_MAPS, named("once", data=LARGE))
    assert etcd_proxy.triggered.is_set() and revision(made) == since + 1
    pair.put(LEADER, "after")
    for index in (LEADER, FOLLOWER):
        assert list(islice(pair.watch(index, since), 2)) == [("ADDED", "once"), ("ADDED", "after")]


def test_a_server_that_loses_etcd_says_so_and_catches_up_past_a_compaction(start, etcd_proxy):
    pair = start("--etcd-compaction-interval=200ms", urls={FOLLOWER: etcd_proxy.url})
    since = revision(pair.call(FOLLOWER, "GET", CONFIG_MAPS))
    pair.put(FOLLOWER, "doomed")
    watch = pair.watch(FOLLOWER, since)
    assert next(watch) == ("ADDED", "doomed")

    etcd_proxy.cut()
    missed = pair.etcd_revision() + 1
    pair.call(LEADER, "DELETE", f"{CONFIG_MAPS}/doomed")
    pair.put(LEADER, "new")
    assert list(watch) == []
    for path in (CONFIG_MAPS, "/readyz"):
        error = pair.refusal(FOLLOWER, "GET", path)
        assert error.code == 503 and f"no answer from etcd at {etcd_proxy.url}" in str(error)
    assert pair.kubectl(FOLLOWER)("get", "--raw=/livez") == "ok"
    eventually("etcd is compacted", lambda: "compacted" in pair.etcd.try_etcdctl("get", "a", f"--rev={missed}").stderr)

    etcd_proxy.reconnect()
    assert pair.names(FOLLOWER) == ["new"]
    with pytest.raises(RequestError, match="410 Expired"):
        next(pair.watch(FOLLOWER, since + 1))
    assert next(pair.watch(LEADER, since + 1)) == ("DELETED", "doomed")


def test_servers_outlive_a_paused_etcd_leader_and_the_loss_of_every_member(start, etcd):
    pair = start()
    since = revision(pair.put(FOLLOWER, "a"))
    leader = etcd.leader()
    etcd.pause(leader)
    try:
        pair.put(FOLLOWER, "b")
    finally:
        etcd.resume(leader)
    members = range(len(etcd.urls))
    for member in members:
        etcd.kill(member)
    try:
        # A write that comes before the server has noticed is of unknown outcome, and gets 504.
        eventually("the server notices", lambda: pair.refusal(LEADER, "GET", "/readyz"))
        assert pair.refusal(LEADER, "POST", CONFIG_MAPS, named("refused")).code == 503
    finally:
        for member in members:
            etcd.start(member)
    pair.put(FOLLOWER, "c")
    for index in (LEADER, FOLLOWER):
        assert pair.names(index) == ["a", "b", "c"]
        assert list(islice(pair.watch(index, since), 2)) == [("ADDED", "b"), ("ADDED", "c")]


def test_a_full_etcd_refuses_writes_and_serves_reads_until_there_is_room(start, tmp_path):
    with Etcd(tmp_path / "small", members=1, flags=["--quota-backend-bytes=2000000"]) as etcd:
        pair = start(etcd=etcd)
        pair.put(LEADER, "kept")

        def grow():
            text = pair.stored("head") * 100_000
            return pair.refusal(LEADER, "PATCH", f"{CONFIG_MAPS}/kept", {"data": {"text": text}})

        assert "database space exceeded" in str(eventually("etcd is full", grow))
        assert pair.names(LEADER) == pair.names(FOLLOWER) == ["kept"]
        etcd.etcdctl("compact", "--physical", str(pair.etcd_revision()))
        etcd.etcdctl("defrag")
        etcd.etcdctl("alarm", "disarm")
        pair.put(FOLLOWER, "later")
        assert pair.call(LEADER, "GET", CONFIG_MAPS) == pair.call(FOLLOWER, "GET", CONFIG_MAPS)


def test_components_move_on_from_a_paused_server_and_from_a_dead_one(start, processes):
    pair = start()
    servers = "--server=" + ",".join(f"https://{address}" for address in pair.addresses)
    flags = {"agent": ["--hostname-override=node01", "--node-ip=127.0.0.1", "--capacity=cpu=4,memory=8Gi"]}
    for name in ("scheduler", "node-controller", "controllers", "agent"):
        kubeconfig = f"--kubeconfig={pair.dirs[LEADER] / f'{name}.kubeconfig'}"
        processes.start(name, built(f"coracle-{name}"), kubeconfig, servers, *flags.get(name, []))
    pair.kubectl(FOLLOWER).wait_for_nodes(1)

    def runs_a_deployment(index, name):
        kubectl = pair.kubectl(index)
        eventually("a write", lambda: kubectl.succeeds("create", "deployment", name, "--image=nginx"))
        kubectl.wait_for_rollout(f"deployment/{name}")
        eventually("the agent has dialled again", lambda: kubectl.succeeds("logs", f"deployment/{name}"))

    pair.pause(LEADER)
    try:
        eventually("the other server writes", lambda: pair.leader() == FOLLOWER)
        runs_a_deployment(FOLLOWER, "one")
    finally:
        pair.resume(LEADER)
    pair.kill(FOLLOWER)
    runs_a_deployment(LEADER, "two")
    for process in processes.started:
        process.check_alive()


def test_a_server_refuses_to_go_on_with_an_etcd_that_has_lost_writes(start, etcd):
    pair = start()
    before = revision(pair.call(FOLLOWER, "GET", CONFIG_MAPS))
    pair.put(FOLLOWER, "lost")
    etcd.etcdctl("put", f"{pair.prefix}/head", str(before))
    for index in (LEADER, FOLLOWER):
        assert "etcd has lost writes" in str(pair.refusal(index, "GET", CONFIG_MAPS))
    assert pair.stored("head") == str(before)
