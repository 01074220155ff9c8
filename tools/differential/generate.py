"""Makes an object from a valid one by adding optional fields, and sometimes faults."""

import json
from random import Random

from . import plausible
from .faults import break_one
from .fields import Field, Json, element, fields_of, reachable, short
from .minimal import KINDS, UNIONS

FAULTS = [0, 0, 0, 1, 1, 2]
DEEPEST = 14
# What a create ignores, or always refuses.
SELDOM = {"status", "ephemeralContainers", "definitions", "patternProperties", "dependencies", "additionalItems"}


def minimal(api_version: str, kind: str) -> Json:
    # Each version of a kind has a name of its own, since both may be stored.
    name = f"sample-{api_version.rpartition('/')[2]}" + ("-events" if api_version.startswith("events") else "")
    return {"metadata": {"name": name}} | (KINDS[kind] if kind in KINDS else KINDS[f"{api_version}/{kind}"])


def generate(seed: str, type_name: str, start: Json, focus: str | None = None) -> Json:
    """The same seed gives the same object. With `focus`, most additions are to that field of it."""
    random, body = Random(seed), json.loads(json.dumps(start))
    for _ in range(random.randint(1, 5)):
        _grow(random, body, type_name, DEEPEST, focus if random.random() < 0.8 else None)
    for _ in range(random.choice(FAULTS)):
        break_one(random, body)
    return body


def _weight(field: Field) -> float:
    """Large types get more visits. Metadata, which is the same everywhere, gets few."""
    if short(field.holds) == "ObjectMeta":
        return 1.5
    return 0.7 if field.name in SELDOM else (1 + len(reachable(element(field.holds)))) ** 0.6


def _grow(random: Random, struct: Json, type_name: str, depth: int, only: str | None = None) -> None:
    """Walks down from a struct by random fields, making those that are missing, and sets the last."""
    fields = [field for field in fields_of(type_name) if only in (None, field.name)]
    if not fields or not isinstance(struct, dict):
        return
    field = random.choices(fields, [_weight(each) for each in fields])[0]
    union = UNIONS.get(short(field.owner), [])
    if field.name in union and random.random() < 0.9:
        for other in set(union) - {field.name}:
            struct.pop(other, None)
    inner, held = element(field.holds), struct.get(field.name)
    fresh = plausible.value(random, field, field.holds)
    if not held or not (fields_of(inner) or field.holds.startswith("{}")):
        held = struct[field.name] = fresh
    elif field.holds.startswith("[]") and random.random() < 0.25:
        held += fresh[:1]
    elif field.holds.startswith("{}"):
        held |= fresh
    if field.holds.startswith(("[]", "{}")):
        held = held[random.choice(sorted(held) if isinstance(held, dict) else range(len(held)))]
    if depth > 0 and (held is not fresh or not fresh or random.random() < 0.85):
        _grow(random, held, inner, depth - 1)
