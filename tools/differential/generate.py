"""Makes an object from a valid one by adding optional fields, and sometimes faults."""

import json
from random import Random

from . import plausible
from .annotations import annotate
from .faults import break_one
from .fields import Field, Json, element, fields_of, reachable, short_type_name
from .gates import Path
from .minimal import UNIONS

FAULT_COUNTS = [0, 0, 0, 1, 1, 2]
MAX_DEPTH = 14
# These fields are rarely generated, because a create ignores them or always rejects them.
RARE_FIELDS = {"status", "ephemeralContainers", "definitions", "patternProperties", "dependencies", "additionalItems"}


def generate(
    random: Random,
    type_name: str,
    start: Json,
    focus: tuple[str, ...] = (),
    max_additions: int = 5,
    faults: bool = True,
    favoured: tuple[Path, ...] = (),
) -> Json:
    """Makes up to `max_additions` additions. With `focus`, most of them are below that path of fields.

    If any of the `favoured` paths are within the focus, most additions go to a few of those instead.
    """
    body = json.loads(json.dumps(start))
    # Without a focus the write is to the main resource, which ignores or rejects the rare fields.
    paths = [path for path in favoured if (path[: len(focus)] == focus if focus else RARE_FIELDS.isdisjoint(path))]
    paths = random.choices(paths, k=2) if paths else []
    for _ in range(random.randint(1, max_additions)):
        path = random.choice(paths) if paths else focus
        _grow(random, body, type_name, MAX_DEPTH, path if random.random() < 0.8 else ())
    if random.random() < 0.2:
        annotate(random, body, short_type_name(type_name))
    for _ in range(random.choice(FAULT_COUNTS) if faults else 0):
        break_one(random, body, start)
    return body


def _weight(field: Field) -> float:
    """Large types get more visits. Metadata, which is the same everywhere, gets few."""
    if short_type_name(field.holds) == "ObjectMeta":
        return 1.5
    return 0.7 if field.name in RARE_FIELDS else (1 + len(reachable(element(field.holds)))) ** 0.6


def _grow(random: Random, struct: Json, type_name: str, depth: int, focus: tuple[str, ...] = ()) -> None:
    """Walks down from a struct by random fields, making those that are missing, and sets the last."""
    fields = [field for field in fields_of(type_name) if focus[:1] in ((), (field.name,))]
    if not fields or not isinstance(struct, dict):
        return
    field = random.choices(fields, [_weight(each) for each in fields])[0]
    union = UNIONS.get(short_type_name(field.owner), [])
    if field.name in union and random.random() < 0.9:
        for other in set(union) - {field.name}:
            struct.pop(other, None)
    inner = element(field.holds)
    held = struct.get(field.name)
    if field.holds.startswith(("[]", "{}")) and not focus and random.random() < 0.04:
        struct[field.name] = [] if field.holds.startswith("[]") else {}
        return
    fresh = plausible.value(random, field, field.holds)
    if not held or not isinstance(held, type(fresh)) or not (fields_of(inner) or field.holds.startswith("{}")):
        held = struct[field.name] = fresh
    elif field.holds.startswith("[]") and random.random() < 0.25:
        held += fresh[:1]
    elif field.holds.startswith("{}"):
        held |= fresh
    if field.holds.startswith(("[]", "{}")):
        held = held[random.choice(sorted(held) if isinstance(held, dict) else range(len(held)))]
    if depth > 0 and (held is not fresh or not fresh or random.random() < 0.85):
        _grow(random, held, inner, depth - 1, focus[1:])
