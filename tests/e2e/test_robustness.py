"""The robustness checker passes on Coracle, and fails on each fault that is planted."""

import pickle
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pytest

from tools.launcher import built, free_port
from tools.robustness.checks import check
from tools.robustness.history import PUTS, SHARED, Event, History, Operation, Version, Watch
from tools.robustness.run import RunOptions, run
from tools.robustness.servers import ChildServers


def record(plan: RunOptions, folder: Path, kind: type[ChildServers] = ChildServers) -> History:
    command = [built("coracle-apiserver"), f"--dir={folder / 'cluster'}", f"--port={free_port()}"]
    with kind([command], folder) as servers:
        servers.start(0)
        credentials = servers.wait_for_kubeconfig(folder / "cluster/kubeconfig")
        return run(plan, [credentials.address], credentials, servers)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory: pytest.TempPathFactory) -> History:
    folder = tmp_path_factory.mktemp("robustness")
    record(RunOptions(seed=1, kills=12, pauses=2), folder).save(folder / "history.json")
    return History.load(folder / "history.json")


def test_nothing_is_lost_or_out_of_order_while_the_server_is_killed(recorded: History) -> None:
    assert check(recorded) == {}
    done = {(each.verb, each.via[:4]) for each in recorded.operations if each.outcome == "ok"}
    assert done >= {(verb, protocol) for verb in (*PUTS, "delete", "get", "list") for protocol in ("REST", "gRPC")}
    assert {each.outcome for each in recorded.operations} == {"ok", "missing", "exists", "conflict", "unknown"}


def test_a_folder_that_is_rolled_back_between_kills_is_caught(tmp_path: Path) -> None:
    data = tmp_path / "cluster/data"
    saved = tmp_path / "saved"

    class RolledBackServers(ChildServers):
        def kill(self, index: int) -> None:
            super().kill(index)
            if saved.exists():
                shutil.rmtree(data)
                shutil.copytree(saved, data)
            else:
                shutil.copytree(data, saved)

    assert set(check(record(RunOptions(kills=2, pauses=0), tmp_path, RolledBackServers))) >= {
        "durable",
        "linearizable",
        "revisions",
    }


def answered(history: History, verb: str, outcome: str = "ok") -> list[Operation]:
    return [each for each in history.operations if (each.verb, each.outcome) == (verb, outcome)]


def longest_watch(history: History) -> list[Event]:
    watch = max(history.watches, key=lambda each: len(each.events))
    watch.events = [event for event in watch.events if event.version]
    return watch.events


def lose_a_write(history: History) -> None:
    lost = next(each for each in answered(history, "create") if not each.key.startswith(SHARED))
    history.operations[-1].versions.remove(lost.versions[0])


def bring_back_a_deleted_object(history: History) -> None:
    deleted = {each.uid for each in answered(history, "delete")}
    history.operations[-1].versions += next(
        each for each in answered(history, "create") if each.versions[0].uid in deleted
    ).versions


def read_a_stale_version(history: History) -> None:
    read = answered(history, "get")[-1]
    read.versions = next(each for each in answered(history, "create") if each.key == read.key).versions


def read_a_later_write(history: History) -> None:
    read = answered(history, "get")[0]
    read.versions = [each for each in answered(history, "update") if each.key == read.key][-1].versions


def make_a_refused_write(history: History) -> None:
    seen = {version.mark for each in answered(history, "get") for version in each.versions}
    next(each for each in answered(history, "update") if each.mark in seen).outcome = "conflict"


def ignore_a_precondition(history: History) -> None:
    answered(history, "update")[-1].expect = history.first_revision


def tear_a_list(history: History) -> None:
    early, *_, late, _ = (each for each in answered(history, "list") if each.versions)
    late.versions[0] = early.versions[0]


def list_an_old_revision(history: History) -> None:
    early, *_, late, _ = answered(history, "list")
    late.versions = early.versions
    late.revision = early.revision


def give_a_revision_twice(history: History) -> None:
    first, second, *_ = answered(history, "patch")
    first.versions = [replace(first.versions[0], revision=second.revision)]


def skip_an_event(history: History) -> None:
    history.operations.append(Operation("get", versions=[longest_watch(history).pop(1).version]))


def repeat_an_event(history: History) -> None:
    events = longest_watch(history)
    events.insert(1, events[1])


def swap_two_events(history: History) -> None:
    events = longest_watch(history)
    events[1], events[2] = events[2], events[1]


def resume_past_lost_history(history: History) -> None:
    max(history.watches, key=lambda each: each.after * bool(each.events)).after = history.first_revision


def stall_a_watch(history: History) -> None:
    history.watches[-1].end = "stalled"


def refuse_without_reason(history: History) -> None:
    answered(history, "get", "missing")[0].outcome = "unexpected"


@pytest.mark.parametrize(
    ("plant", "name"),
    [
        (lose_a_write, "durable"),
        (bring_back_a_deleted_object, "durable"),
        (read_a_stale_version, "linearizable"),
        (read_a_later_write, "linearizable"),
        (make_a_refused_write, "linearizable"),
        (ignore_a_precondition, "linearizable"),
        (tear_a_list, "linearizable"),
        (list_an_old_revision, "revisions"),
        (give_a_revision_twice, "revisions"),
        (skip_an_event, "watches"),
        (repeat_an_event, "watches"),
        (swap_two_events, "watches"),
        (resume_past_lost_history, "watches"),
        (stall_a_watch, "watches"),
        (refuse_without_reason, "answers"),
    ],
)
def test_a_fault_planted_in_the_record_is_caught(
    recorded: History, plant: Callable[[History], None], name: str
) -> None:
    history = pickle.loads(pickle.dumps(recorded))
    plant(history)
    assert name in check(history)


CREATED = Version("shared-0", 2, "uid", "made", "made")


def after_a_create(*steps: Operation, revision: int, events: tuple[Version, ...] = ()) -> History:
    """The steps follow one another, and a list finds the key gone at `revision`."""
    create = Operation("create", mark="made", outcome="ok", versions=[CREATED], revision=2)
    operations = [create, *steps, Operation("list", everything=True, outcome="ok", revision=revision)]
    timed = [replace(each, key=CREATED.key, began=at, ended=at + 0.5) for at, each in enumerate(operations)]
    seen = [Event("DELETED" if each.deleted else "MODIFIED", each.revision, each, len(timed)) for each in events]
    return History(1, timed, [Watch(2, True, events=seen)])


def test_an_unanswered_request_explains_only_what_it_could_have_done() -> None:
    delete = Operation("delete")
    patch = Operation("patch", mark="patched")
    found = Operation("get", outcome="ok", versions=[CREATED])
    missing = Operation("get", outcome="missing")
    patched = replace(CREATED, revision=3, mark="patched")

    def last(version: Version) -> Version:
        return replace(version, revision=version.revision + 1, deleted=True)

    assert not check(after_a_create(delete, missing, revision=3))
    assert not check(after_a_create(delete, found, missing, revision=3)), "it may land long after it was given up"
    assert not check(after_a_create(patch, delete, revision=4, events=(patched, last(patched))))
    for why, history in {
        "nobody asked for a delete": after_a_create(patch, missing, revision=3),
        "no revision is left for it": after_a_create(delete, missing, revision=2),
        "it was asked for later": after_a_create(missing, delete, revision=3),
        "it cannot be undone": after_a_create(delete, missing, found, revision=3),
        "a patch keeps the rest": after_a_create(patch, delete, revision=4, events=(replace(patched, base="x"),)),
    }.items():
        assert "linearizable" in check(history), why
