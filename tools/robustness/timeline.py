"""The order of changes that the server claimed, reconstructed from everything that the clients saw.

A request of unknown outcome counts as done once its mark has been seen. Otherwise it may or may not fill a hole: a
revision whose change nobody saw. That is the only uncertainty that the checks tolerate.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from .history import PUTS, History, Operation, Version


def observed_versions(history: History) -> Iterator[Version]:
    for operation in history.operations:
        yield from operation.versions
    for watch in history.watches:
        yield from (event.version for event in watch.events if event.version)


class Timeline:
    def __init__(self, history: History) -> None:
        self.history = history
        self.changes: dict[int, Version] = {}
        for version in observed_versions(history):
            self.changes.setdefault(version.revision, version)
        self.revisions = sorted(self.changes)
        self.by_key: dict[str, list[Version]] = defaultdict(list)
        for revision in self.revisions:
            self.by_key[self.changes[revision].key].append(self.changes[revision])

        self.puts = {each.mark: each for each in history.operations if each.verb in PUTS}
        self.written = {each.mark: each for each in self.changes.values() if not each.deleted}
        self.deletions = {each.uid: each for each in self.changes.values() if each.deleted}
        self.newest = max([history.first_revision, *self.revisions, *(each.revision for each in history.operations)])
        self.holes = [each for each in range(history.first_revision + 1, self.newest + 1) if each not in self.changes]

        self._unplaced: dict[str, list[Operation]] = defaultdict(list)
        for each in history.operations:
            unseen_put = each.verb in PUTS and each.outcome == "unknown" and each.mark not in self.written
            unseen_delete = each.outcome == "unknown" or (each.outcome == "ok" and each.uid not in self.deletions)
            if unseen_put or (each.verb == "delete" and unseen_delete):
                self._unplaced[each.key].append(each)

    def last(self, key: str, revision: int) -> Version | None:
        """The key's last known change up to `revision`."""
        count = bisect_right(self.by_key[key], revision, key=lambda each: each.revision)
        return self.by_key[key][count - 1] if count else None

    def next(self, key: str, revision: int) -> Version | None:
        count = bisect_right(self.by_key[key], revision, key=lambda each: each.revision)
        return self.by_key[key][count] if count < len(self.by_key[key]) else None

    def hole_after(self, revision: int) -> int:
        count = bisect_right(self.holes, revision)
        return self.holes[count] if count < len(self.holes) else max(self.newest, revision) + 1

    def unseen(self, key: str, revision: int, by: float = float("inf")) -> list[Operation]:
        """The requests sent before `by` that may have changed the key between its last known change and `revision`."""
        last = self.last(key, revision)
        if self.hole_after(last.revision if last else 0) > revision:
            return []
        return [each for each in self._unplaced[key] if each.began < by]

    def may_be_absent(self, key: str, revision: int, by: float = float("inf")) -> bool:
        last = self.last(key, revision)
        if not last or last.deleted:
            return True
        # An object that is seen again later was there all along.
        later = self.next(key, revision)
        if later and later.uid == last.uid:
            return False
        return any(each.verb == "delete" for each in self.unseen(key, revision, by))
