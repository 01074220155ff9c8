"""Servers, etcd members and the links between them fail, and everything heals by itself."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest
from harness.pair import CONFIG_MAPS, FOLLOWER, WRITER, named, revision
from harness.programs import built
from harness.waiting import PATIENCE_SECONDS, eventually

from tools.robustness.checks import check
from tools.robustness.connection import Refused
from tools.robustness.replicated import Etcd
from tools.robustness.run import Plan, run

LARGE = {"text": "x" * 12_000}


def test_the_checker_passes_while_servers_are_killed_and_paused(start):
    pair = start("--etcd-compaction-interval=1s")
    history = run(Plan(seed=32, kills=2, pauses=2, clients=4), pair.addresses, pair.credentials, pair)
    assert check(history) == {}
    assert sum(pair.log(index).read_text().count(": writing") for index in (WRITER, FOLLOWER)) > 2


def test_a_deposed_writer_shows_nothing_stale_and_its_late_commit_is_refused(start, cable):
    pair = start(urls={WRITER: cable.url})
    before = pair.put(WRITER, "shared", by="old")
    cable.hold_a_request()
    with ThreadPoolExecutor() as threads, closing(pair.connect(WRITER)) as waiting:
        late = threads.submit(pair.refusal, WRITER, "POST", CONFIG_MAPS, named("late", data=LARGE))
        assert cable.sprung.wait(PATIENCE_SECONDS)
        pair.pause(WRITER)
        try:
            eventually("the other server writes", lambda: pair.writer() == FOLLOWER)
            # The head has not moved, so only the fence stands in the way.
            cable.released.set()
            assert cable.answered.wait(PATIENCE_SECONDS)
            assert pair.stored("head") == str(revision(before))
            after = pair.call(FOLLOWER, "PATCH", f"{CONFIG_MAPS}/shared", {"data": {"by": "new"}})
            read = threads.submit(waiting.call, "GET", f"{CONFIG_MAPS}/shared")
        finally:
            pair.resume(WRITER)
        assert read.result() == after if read.exception() is None else read.exception().code == 503
        assert late.result().code == 504 and "may or may not" in str(late.result())
    pair.put(WRITER, "through-the-deposed")
    assert pair.names(WRITER) == pair.names(FOLLOWER) == ["shared", "through-the-deposed"]
    assert pair.writer() == FOLLOWER


def test_a_commit_whose_answer_is_lost_happens_once_and_is_acknowledged(start, cable):
    pair = start(urls={WRITER: cable.url})
    since = revision(pair.put(WRITER, "before"))
    cable.lose_a_reply()
    made = pair.once(WRITER, "POST", CONFIG_MAPS, named("once", data=LARGE))
    assert cable.sprung.is_set() and revision(made) == since + 1
    pair.put(WRITER, "after")
    for index in (WRITER, FOLLOWER):
        assert list(islice(pair.watch(index, since), 2)) == [("ADDED", "once"), ("ADDED", "after")]


def test_a_server_that_loses_etcd_says_so_and_catches_up_past_a_compaction(start, cable):
    pair = start("--etcd-compaction-interval=200ms", urls={FOLLOWER: cable.url})
    since = revision(pair.call(FOLLOWER, "GET", CONFIG_MAPS))
    pair.put(FOLLOWER, "doomed")
    watch = pair.watch(FOLLOWER, since)
    assert next(watch) == ("ADDED", "doomed")

    cable.cut()
    missed = pair.etcd_revision() + 1
    pair.call(WRITER, "DELETE", f"{CONFIG_MAPS}/doomed")
    pair.put(WRITER, "new")
    assert list(watch) == []
    for path in (CONFIG_MAPS, "/readyz"):
        refused = pair.refusal(FOLLOWER, "GET", path)
        assert refused.code == 503 and f"no answer from etcd at {cable.url}" in str(refused)
    assert pair.kubectl(FOLLOWER)("get", "--raw=/livez") == "ok"
    eventually("etcd is compacted", lambda: "compacted" in pair.etcd.attempt("get", "a", f"--rev={missed}").stderr)

    cable.mend()
    assert pair.names(FOLLOWER) == ["new"]
    with pytest.raises(Refused, match="410 Expired"):
        next(pair.watch(FOLLOWER, since + 1))
    assert next(pair.watch(WRITER, since + 1)) == ("DELETED", "doomed")


def test_servers_outlive_a_paused_etcd_leader_and_the_loss_of_every_member(start, etcd):
    pair = start()
    since, leader = revision(pair.put(FOLLOWER, "a")), etcd.leader()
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
        eventually("the server notices", lambda: pair.refusal(WRITER, "GET", "/readyz"))
        assert pair.refusal(WRITER, "POST", CONFIG_MAPS, named("refused")).code == 503
    finally:
        for member in members:
            etcd.start(member)
    pair.put(FOLLOWER, "c")
    for index in (WRITER, FOLLOWER):
        assert pair.names(index) == ["a", "b", "c"]
        assert list(islice(pair.watch(index, since), 2)) == [("ADDED", "b"), ("ADDED", "c")]


def test_a_full_etcd_refuses_writes_and_serves_reads_until_there_is_room(start, tmp_path):
    with Etcd(tmp_path / "small", members=1, flags=["--quota-backend-bytes=2000000"]) as etcd:
        pair = start(etcd=etcd)
        pair.put(WRITER, "kept")

        def grow():
            text = pair.stored("head") * 100_000
            return pair.refusal(WRITER, "PATCH", f"{CONFIG_MAPS}/kept", {"data": {"text": text}})

        assert "database space exceeded" in str(eventually("etcd is full", grow))
        assert pair.names(WRITER) == pair.names(FOLLOWER) == ["kept"]
        etcd.control("compact", "--physical", str(pair.etcd_revision()))
        etcd.control("defrag")
        etcd.control("alarm", "disarm")
        pair.put(FOLLOWER, "later")
        assert pair.call(WRITER, "GET", CONFIG_MAPS) == pair.call(FOLLOWER, "GET", CONFIG_MAPS)


def test_components_move_on_from_a_paused_server_and_from_a_dead_one(start, processes):
    pair = start()
    servers = "--server=" + ",".join(f"https://{address}" for address in pair.addresses)
    flags = {"agent": ["--hostname-override=node01", "--node-ip=127.0.0.1", "--capacity=cpu=4,memory=8Gi"]}
    for name in ("scheduler", "node-controller", "controllers", "agent"):
        kubeconfig = f"--kubeconfig={pair.dirs[WRITER] / f'{name}.kubeconfig'}"
        processes.start(name, built(f"coracle-{name}"), kubeconfig, servers, *flags.get(name, []))
    pair.kubectl(FOLLOWER).await_nodes(1)

    def runs_a_deployment(index, name):
        kubectl = pair.kubectl(index)
        eventually("a write", lambda: kubectl.succeeds("create", "deployment", name, "--image=nginx"))
        kubectl.rolled_out(f"deployment/{name}")
        eventually("the agent has dialled again", lambda: kubectl.succeeds("logs", f"deployment/{name}"))

    pair.pause(WRITER)
    try:
        eventually("the other server writes", lambda: pair.writer() == FOLLOWER)
        runs_a_deployment(FOLLOWER, "one")
    finally:
        pair.resume(WRITER)
    pair.kill(FOLLOWER)
    runs_a_deployment(WRITER, "two")
    for process in processes.started:
        process.check_alive()


def test_a_server_refuses_to_go_on_with_an_etcd_that_has_lost_writes(start, etcd):
    pair = start()
    before = revision(pair.call(FOLLOWER, "GET", CONFIG_MAPS))
    pair.put(FOLLOWER, "lost")
    etcd.control("put", f"{pair.prefix}/head", str(before))
    for index in (WRITER, FOLLOWER):
        assert "etcd has lost writes" in str(pair.refusal(index, "GET", CONFIG_MAPS))
    assert pair.stored("head") == str(before)
