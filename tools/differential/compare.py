"""Finds the differences between two servers' responses to the same request."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from .fields import Json
from .scenario import Outcome

ABSENT = "<absent>"


@dataclass(frozen=True)
class Difference:
    field: str
    reference: Json
    candidate: Json


def generalize_path(field: str) -> str:
    """Returns the field path without its list indexes and map keys."""
    return re.sub(r"\[[^]]*\]", "[]", field)


def in_bodies(reference: Json, candidate: Json, at: str = "") -> Iterator[Difference]:
    if isinstance(reference, dict) and isinstance(candidate, dict):
        for key in sorted(reference.keys() | candidate.keys()):
            yield from in_bodies(reference.get(key, ABSENT), candidate.get(key, ABSENT), f"{at}.{key}".lstrip("."))
    elif isinstance(reference, list) and isinstance(candidate, list) and len(reference) == len(candidate):
        for pair in zip(reference, candidate, strict=True):
            yield from in_bodies(*pair, f"{at}[]")
    elif reference != candidate or isinstance(reference, bool) != isinstance(candidate, bool):
        yield Difference(at, reference, candidate)


def in_code_and_body(reference: Outcome, candidate: Outcome) -> list[Difference]:
    codes = [f"{each['code']} {each['reason']}".strip() for each in (reference, candidate)]
    if codes[0] == codes[1]:
        return list(in_bodies(reference["body"], candidate["body"]))
    causes = reference["causes"] + candidate["causes"]
    return [Difference(generalize_path(causes[0]) if causes else "code", *codes)]


def in_causes(reference: Outcome, candidate: Outcome) -> list[Difference]:
    """Compares how often each reason is given for each field."""
    wanted = Counter(reference["causes"])
    got = Counter(candidate["causes"])
    unequal = sorted(cause for cause in wanted.keys() | got.keys() if wanted[cause] != got[cause])
    return [Difference(generalize_path(cause), wanted[cause], got[cause]) for cause in unequal]


def in_warnings(reference: Outcome, candidate: Outcome) -> list[Difference]:
    return list(in_bodies(reference["warnings"], candidate["warnings"], "warnings"))
