"""The API server's guarantees. Each is a function that yields the ways in which a history violates it."""

from bisect import bisect_right
from collections.abc import Callable, Iterator

from .history import PUTS, History, Operation, in_scope
from .linearizability import linearizable
from .timeline import Timeline, observed_versions


def durable(timeline: Timeline) -> Iterator[str]:
    """Each list has every write that was acknowledged before it began, or a later change of the same key."""
    done = [each for each in timeline.history.operations if each.outcome == "ok"]
    if not any(each.verb == "list" and each.everything for each in done):
        yield "there is no last list of everything"
    writes = sorted((each for each in done if each.verb in (*PUTS, "delete")), key=lambda each: -each.ended)
    deleted: set[str] = set()
    newest: dict[bool, dict[str, Operation]] = {False: {}, True: {}}
    for listing in sorted((each for each in done if each.verb == "list"), key=lambda each: each.began):
        while writes and writes[-1].ended < listing.began:
            write = writes.pop()
            if write.verb == "delete":
                deleted.add(write.uid)
                continue
            for everything, of_key in newest.items():
                if in_scope(write.key, everything) and write.revision >= of_key.get(write.key, write).revision:
                    of_key[write.key] = write
        listed = {version.key: version for version in listing.versions}
        yield from (f"{listing} has the deleted {each}" for each in listing.versions if each.uid in deleted)
        for key, write in newest[listing.everything].items():
            if found := listed.get(key):
                is_kept = found.revision > write.revision or [found] == write.versions
            else:
                is_kept = listing.revision > write.revision and timeline.may_be_absent(key, listing.revision)
            if not is_kept:
                yield f"{write} is lost in {listing}"


def revisions(timeline: Timeline) -> Iterator[str]:
    """No revision is used twice, and no response has an older revision than any client saw before the request."""
    history = timeline.history
    for version in set(observed_versions(history)):
        if version != timeline.changes[version.revision]:
            yield f"one revision is both {timeline.changes[version.revision]} and {version}"
    answers = [each for each in history.operations if each.outcome == "ok" and each.revision]
    observed = [(each.ended, each.revision) for each in answers]
    observed += [(event.at, event.revision) for watch in history.watches for event in watch.events]
    observed.sort(reverse=True)
    newest = history.first_revision
    for each in sorted(answers, key=lambda each: each.began):
        while observed and observed[-1][0] < each.began:
            newest = max(newest, observed.pop()[1])
        if each.revision < newest + (each.verb != "list"):
            yield f"{each} went back from revision {newest}"


def watches(timeline: Timeline) -> Iterator[str]:
    """A watch has every change up to its last event, once and in order. Only 410 lets a watcher skip any."""
    for watch in timeline.history.watches:
        progress = watch.after
        for event in watch.events:
            if event.revision < progress + (event.version is not None):
                yield f"{watch} has {event.kind} {event.revision} after {progress}"
            progress = max(progress, event.revision)
            if event.version and not event.version.deleted:
                request = timeline.puts.get(event.version.mark)
                if request and (event.kind == "ADDED") != (request.verb == "create"):
                    yield f"{watch} has {event.kind} for {request}"
        sent = {event.revision for event in watch.events if event.version}
        first, last = (bisect_right(timeline.revisions, each) for each in (watch.after, progress))
        for change in (timeline.changes[revision] for revision in timeline.revisions[first:last]):
            if in_scope(change.key, watch.everything) != (change.revision in sent):
                yield f"{watch} {'should not have' if change.revision in sent else 'skipped'} {change}"
        if watch.end == "stalled":
            yield f"{watch} never got past {progress}"


def answers(timeline: Timeline) -> Iterator[str]:
    """No request fails with an error that the workload cannot have caused."""
    return (str(each) for each in timeline.history.operations if each.outcome == "unexpected")


CHECKS: list[Callable[[Timeline], Iterator[str]]] = [durable, linearizable, revisions, watches, answers]


def check(history: History) -> dict[str, list[str]]:
    """The violations, by the name of the check. Empty if there are none."""
    timeline = Timeline(history)
    return {each.__name__: found for each in CHECKS if (found := list(each(timeline)))}
