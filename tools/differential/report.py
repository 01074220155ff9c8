"""Tallies the results, and prints the differences by kind and field."""

import json
from collections import defaultdict

from . import compare
from .compare import Difference
from .fields import Field, Json, reachable, used
from .server import Answer, Kind

Groups = dict[tuple[str, str], list[tuple[int, Difference]]]


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / max(whole, 1):.2%})"


class Report:
    def __init__(self) -> None:
        self.total = self.valid = self.agreed = self.valid_agreed = self.invalid = self.same_causes = 0
        self._outcomes: Groups = defaultdict(list)
        self._causes: Groups = defaultdict(list)
        self._kinds: set[Kind] = set()
        self._fields: set[Field] = set()

    def add(self, number: int, kind: Kind, sent: tuple[Json, Json], reference: Answer, candidate: Answer) -> None:
        self._kinds.add(kind)
        self._fields |= used(sent[0], kind.type_name)
        differences, valid = compare.in_outcome(reference, candidate, sent), 200 <= reference.code < 300
        self.total += 1
        self.valid += valid
        self.agreed += not differences
        self.valid_agreed += valid and not differences
        groups = self._outcomes
        if reference.code == candidate.code == 422:
            differences, groups = compare.in_causes(reference, candidate), self._causes
            self.invalid += 1
            self.same_causes += not differences
        for difference in differences:
            groups[kind.name, difference.field].append((number, difference))

    def lines(self, with_causes: bool) -> list[str]:
        lines = []
        for (kind, field), cases in sorted(self._outcomes.items()) + (
            sorted(self._causes.items()) if with_causes else []
        ):
            number, first = cases[0]
            sides = " | ".join(json.dumps(side)[:220] for side in (first.reference, first.candidate))
            lines.append(f"{kind} {field} x{len(cases)}, as in #{number}: {sides}")
        fields = frozenset().union(*(reachable(kind.type_name) for kind in self._kinds))
        return lines + [
            f"kinds and versions:      {len(self._kinds)}",
            f"fields set:              {_share(len(self._fields), len(fields))}",
            f"valid to the reference:  {_share(self.valid, self.total)}",
            f"same code and body:      {_share(self.agreed, self.total)}",
            f"  among the valid:       {_share(self.valid_agreed, self.valid)}",
            f"same causes of a 422:    {_share(self.same_causes, self.invalid)}",
        ]
