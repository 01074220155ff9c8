"""Tallies the results by route, and prints the differences by kind and field."""

import json
from collections import Counter, defaultdict

from . import compare
from .compare import Difference
from .fields import Field, reachable, type_of, used
from .scenario import Outcome, Step

HEADINGS = ["route", "requests", "valid", "same code and body", "among the valid", "same causes", "same warnings"]


def _percentage(part: int, whole: int) -> str:
    return f"{part / max(whole, 1):.2%}"


class Report:
    def __init__(self, with_causes: bool) -> None:
        self._with_causes = with_causes
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._differences: dict[tuple[str, str, str], list[tuple[int, Difference]]] = defaultdict(list)
        self._types: set[str] = set()
        self._fields: set[Field] = set()

    def add(self, number: int, step: Step, candidate: Outcome) -> None:
        reference = step["outcome"]
        type_name = type_of(step["request"]["apiVersion"], step["request"]["kind"])
        self._types.add(type_name)
        self._fields |= used(step["request"], type_name)

        in_answer = compare.in_code_and_body(reference, candidate)
        same_code = reference["code"] == candidate["code"]
        in_causes = compare.in_causes(reference, candidate) if same_code else []
        in_warnings = compare.in_warnings(reference, candidate) if same_code else []
        valid = reference["body"] is not None
        invalid = same_code and reference["code"] == 422
        route = step["route"] if step["route"] in ("create", "update", "status") else "other"
        self._counts[route].update(
            requests=1,
            valid=valid,
            agreed=not in_answer,
            valid_agreed=valid and not in_answer,
            invalid=invalid,
            same_causes=invalid and not in_causes,
            same_code=same_code,
            same_warnings=same_code and not in_warnings,
        )
        for difference in in_answer + in_warnings + (in_causes if self._with_causes else []):
            self._differences[step["request"]["kind"], step["route"], difference.field].append((number, difference))

    def percent_agreed(self) -> float:
        total = sum(self._counts.values(), Counter[str]())
        return 100 * total["agreed"] / total["requests"]

    def lines(self) -> list[str]:
        lines = []
        for group, cases in sorted(self._differences.items()):
            number, first = cases[0]
            sides = " | ".join(json.dumps(side)[:220] for side in (first.reference, first.candidate))
            lines.append(f"{' '.join(group)} x{len(cases)}, as in #{number}: {sides}")
        rows = [HEADINGS] + [_row(route, counts) for route, counts in sorted(self._counts.items())]
        lines += [
            "  ".join(cell.rjust(len(heading) + 1) for cell, heading in zip(row, HEADINGS, strict=True)) for row in rows
        ]
        fields = frozenset().union(*map(reachable, self._types))
        return [*lines, f"{len(self._types)} kinds and versions, {len(self._fields)} of {len(fields)} fields set"]


def _row(route: str, counts: Counter[str]) -> list[str]:
    return [
        route,
        str(counts["requests"]),
        _percentage(counts["valid"], counts["requests"]),
        _percentage(counts["agreed"], counts["requests"]),
        _percentage(counts["valid_agreed"], counts["valid"]),
        _percentage(counts["same_causes"], counts["invalid"]),
        _percentage(counts["same_warnings"], counts["same_code"]),
    ]
