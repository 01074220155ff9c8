"""Checks linearizability: each response must be correct at some instant between its request and its reply.

Revisions already order the writes, so no search is needed. The operations are visited in the order in which they began.
Each is placed at the earliest revision that explains its response, but not before any operation that had already ended.
The earliest revision leaves the most room for later operations, so if this placement fails, every other one fails too.
"""

import heapq
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from .history import PUTS, Operation, Version, in_scope
from .timeline import Timeline


def linearizable(timeline: Timeline) -> Iterator[str]:
    yield from _one_change_for_each_request(timeline)
    for changes in list(timeline.by_key.values()):
        for before, change in zip([None, *changes], changes, strict=False):
            if not _follows(timeline, before, change):
                yield f"no request turns {before} into {change}"
    yield from _lists_are_snapshots(timeline)
    yield from _real_time(timeline)


def _one_change_for_each_request(timeline: Timeline) -> Iterator[str]:
    marks = Counter(each.mark for each in timeline.changes.values() if not each.deleted)
    yield from (f"the write {mark} was made {count} times" for mark, count in marks.items() if count > 1)
    done = [each for each in timeline.history.operations if each.outcome == "ok"]
    uids = Counter(each.uid for each in done if each.verb == "delete")
    yield from (f"the object {uid} was deleted {count} times" for uid, count in uids.items() if count > 1)
    for each in done:
        if each.verb in PUTS and [(version.key, version.mark) for version in each.versions] != [(each.key, each.mark)]:
            yield f"{each} was answered with another write"
    asked = Counter(
        each.key for each in timeline.history.operations if (each.verb, each.outcome) == ("delete", "unknown")
    )
    unasked = Counter(each.key for uid, each in timeline.deletions.items() if uid not in uids) - asked
    yield from (f"{key} was deleted {count} times more than was asked" for key, count in unasked.items())


def _follows(timeline: Timeline, before: Version | None, change: Version) -> bool:
    unseen = timeline.unseen(change.key, change.revision - 1)
    live = before if before and not before.deleted else None
    same = live if live and live.uid == change.uid else None
    is_there = same or (
        timeline.may_be_absent(change.key, change.revision - 1) and any(each.verb == "create" for each in unseen)
    )
    if change.deleted:
        marks = {each.mark for each in unseen if each.verb in PUTS} | ({same.mark} if same else set())
        return bool(is_there) and change.mark in marks
    request = timeline.puts.get(change.mark)
    if not request or request.key != change.key or request.outcome not in ("ok", "unknown"):
        return False
    if request.verb == "create":
        return change.base == change.mark and not same and timeline.may_be_absent(change.key, change.revision - 1)
    if request.verb == "update":
        expected = not request.expect or (same is not None and same.revision == request.expect)
        return bool(is_there) and change.base == change.mark and expected
    bases = {each.mark for each in unseen if each.verb in ("create", "update")} | ({same.base} if same else set())
    return bool(is_there) and change.base in bases


def _lists_are_snapshots(timeline: Timeline) -> Iterator[str]:
    keys = {everything: [key for key in timeline.by_key if in_scope(key, everything)] for everything in (False, True)}
    for each in timeline.history.operations:
        if (each.verb, each.outcome) != ("list", "ok"):
            continue
        listed = {version.key: version for version in each.versions}
        if [version.key for version in each.versions] != sorted(listed):
            yield f"{each} repeats a key or is out of order"
        for key in {*keys[each.everything], *listed}:
            if key in listed and listed[key] != timeline.last(key, each.revision):
                yield f"{each} has {listed[key]}, not {timeline.last(key, each.revision)}"
            if key not in listed and not timeline.may_be_absent(key, each.revision, each.ended):
                yield f"{each} lacks {timeline.last(key, each.revision)}"


def _real_time(timeline: Timeline) -> Iterator[str]:
    history = timeline.history
    operations = sorted(history.operations, key=lambda each: each.began)
    beginnings = [each.began for each in operations]
    made = [timeline.written.get(each.mark) if each.verb in PUTS else None for each in operations]
    # ceilings[i] is the last revision that precedes the writes of operation i and of all later operations.
    last_before = [change.revision - 1 if change else timeline.newest for change in made]
    ceilings = [*accumulate(reversed(last_before), min, initial=timeline.newest)][::-1]

    # A heap of finished operations: the end time, the revision, and the key and version that it showed to be deleted.
    ended = [(event.at, event.revision, "", 0) for watch in history.watches for event in watch.events]
    heapq.heapify(ended)
    floor = history.first_revision
    gone: dict[str, int] = {}
    for each, change in zip(operations, made, strict=True):
        while ended and ended[0][0] < each.began:
            _, revision, key, version = heapq.heappop(ended)
            floor = max(floor, revision)
            gone[key] = max(gone.get(key, 0), version)
        if each.outcome in ("unknown", "unexpected"):
            if change and change.revision <= floor:
                yield f"{each} took effect at revision {change.revision}, before it began at {floor}"
            continue
        ceiling = ceilings[bisect_right(beginnings, each.ended)]
        moment = next(_moments(timeline, each, floor, ceiling), None)
        is_gone = each.verb == "get" and each.versions and each.versions[0].revision <= gone.get(each.key, 0)
        if moment is None or is_gone:
            yield f"{each} fits no revision from {floor} to {ceiling}; at first it was {timeline.last(each.key, floor)}"
            continue
        last = timeline.last(each.key, moment)
        saw_none = each.outcome == "missing" or (each.verb, each.outcome) == ("delete", "ok")
        heapq.heappush(ended, (each.ended, moment, each.key, last.revision if last and saw_none else 0))


def _moments(timeline: Timeline, operation: Operation, floor: int, ceiling: int) -> Iterator[int]:
    """The revisions that explain the answer, earliest first."""
    if operation.outcome == "ok" and operation.verb == "list":
        moments: Iterator[int] | list[int] = [operation.revision] if floor <= operation.revision else []
    elif operation.outcome == "ok" and operation.verb in PUTS:
        moments = [operation.revision] if floor < operation.revision else []
    elif operation.outcome == "ok" and operation.verb == "delete":
        moments = (each for each in range(floor + 1, ceiling + 1) if _deletes(timeline, operation, each))
    else:
        moments = (each for each in range(floor, ceiling + 1) if _reads(timeline, operation, each))
    return (each for each in moments if each <= ceiling)


def _deletes(timeline: Timeline, operation: Operation, revision: int) -> bool:
    before = timeline.last(operation.key, revision - 1)
    if operation.expect and not (before and before.revision == operation.expect):
        return False
    if seen := timeline.deletions.get(operation.uid):
        return (seen.key, seen.revision) == (operation.key, revision)
    later = timeline.next(operation.key, revision)
    if revision in timeline.changes or (later and later.uid == operation.uid):
        return False
    unseen = timeline.unseen(operation.key, revision - 1, operation.ended)
    return bool(before and before.uid == operation.uid) or any(each.verb == "create" for each in unseen)


def _reads(timeline: Timeline, operation: Operation, revision: int) -> bool:
    """Whether the state at `revision` explains a get, or a write that was rejected."""
    last = timeline.last(operation.key, revision)
    if operation.outcome == "ok":
        return [last] == operation.versions
    if operation.outcome == "missing":
        return operation.verb != "create" and timeline.may_be_absent(operation.key, revision, operation.ended)
    if not (operation.verb == "create" if operation.outcome == "exists" else operation.expect):
        return False
    if last and not last.deleted and last.revision != operation.expect:
        return True
    verbs = PUTS if last and not last.deleted else ("create",)
    return any(each.verb in verbs for each in timeline.unseen(operation.key, revision, operation.ended))
