"""Where two answers differ, once what no two servers could agree on is masked."""

import datetime
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from .fields import Json
from .server import Answer

ABSENT = "<absent>"
ALLOCATED = {"clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"}
REQUESTER = ["username", "uid", "groups", "extra"]
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


@dataclass(frozen=True)
class Difference:
    field: str
    reference: Json
    candidate: Json


def masked(stored: Json, sent: tuple[Json, Json]) -> Json:
    """Hides the uid, the revision, a generated name, the present time, allocated addresses and the caller."""
    text, metadata = json.dumps(stored), stored["metadata"]
    text = text.replace(metadata.get("uid") or "<uid>", "<uid>")
    if not (sent[0].get("metadata") or {}).get("name"):
        text = text.replace(metadata["name"], metadata["name"][:-5] + "<random>")
    hidden = _without_allocations(json.loads(TIME.sub(_unless_present, text)), [json.dumps(each) for each in sent])
    # A dry run may echo these, but neither is stored as it was sent.
    hidden["metadata"] |= {"resourceVersion": "<revision>", "selfLink": "<link>"}
    if stored.get("kind") == "CertificateSigningRequest":
        hidden["spec"] = {name: value for name, value in hidden["spec"].items() if name not in REQUESTER}
    return hidden


def _unless_present(time: re.Match[str]) -> str:
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(time[0])
    return "<now>" if abs(age) < datetime.timedelta(days=1) else time[0]


def _without_allocations(value: Json, asked: list[str], name: str = "") -> Json:
    if isinstance(value, dict):
        return {key: _without_allocations(item, asked, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_allocations(item, asked, name) for item in value]
    chosen = name in ALLOCATED and value != "None" and not all(str(value) in each for each in asked)
    return "<allocated>" if chosen else value


def in_bodies(reference: Json, candidate: Json, at: str = "") -> Iterator[Difference]:
    if isinstance(reference, dict) and isinstance(candidate, dict):
        for key in sorted(reference.keys() | candidate.keys()):
            yield from in_bodies(reference.get(key, ABSENT), candidate.get(key, ABSENT), f"{at}.{key}".lstrip("."))
    elif isinstance(reference, list) and isinstance(candidate, list) and len(reference) == len(candidate):
        for pair in zip(reference, candidate, strict=True):
            yield from in_bodies(*pair, f"{at}[]")
    elif reference != candidate or isinstance(reference, bool) != isinstance(candidate, bool):
        yield Difference(at, reference, candidate)


def _causes(answer: Answer) -> list[Json]:
    return (answer.body.get("details") or {}).get("causes", []) if answer.code >= 400 else []


def _general(field: str) -> str:
    return re.sub(r"\[[^]]*\]", "[]", field)


def in_outcome(reference: Answer, candidate: Answer, sent: tuple[Json, Json]) -> list[Difference]:
    """In the status code or, if both accepted the object, in what they would store."""
    if reference.code != candidate.code:
        causes = _causes(reference) + _causes(candidate)
        where = _general(causes[0].get("field", "")) if causes else ""
        said = [
            "accepted" if 200 <= answer.code < 300 else answer.body.get("message") for answer in (reference, candidate)
        ]
        return [Difference(f"{where} ({reference.code}, not {candidate.code})".strip(), *said)]
    if not 200 <= reference.code < 300:
        return []
    return list(in_bodies(masked(reference.body, sent), masked(candidate.body, sent)))


def in_causes(reference: Answer, candidate: Answer) -> list[Difference]:
    """In how often each reason is given for each field. The wording is not compared."""
    wanted, got = (
        Counter((cause.get("field", ""), cause.get("reason")) for cause in _causes(each))
        for each in (reference, candidate)
    )
    unequal = sorted(cause for cause in wanted.keys() | got.keys() if wanted[cause] != got[cause])
    return [
        Difference(f"{_general(field)} {reason}", wanted[field, reason], got[field, reason])
        for field, reason in unequal
    ]
