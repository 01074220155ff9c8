"""Breaks an object in one place, as a typo or a bug in a client would."""

import copy
from collections.abc import Iterator
from random import Random

from .fields import Json

BAD_TEXT = ["", "", "Not Valid!", "UPPER", "-dash", "a/b", "a/b/c", "../up", "a.b", "*", "1", "x" * 64, "x" * 300]
BAD_NUMBERS = [-1, -1, 0, 101, 70000, 2**31 - 1, 2**31]
BAD_KEYS = ["", "Not Valid!", "a/b/c", "x" * 64, "kubernetes.io/mine"]


def _places(holder: Json, start: Json) -> Iterator[tuple[Json, str | int]]:
    """Yields the container and key of every value that differs from `start`."""
    keys = sorted(holder) if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else []
    before = start if isinstance(start, dict) else dict(enumerate(start)) if isinstance(start, list) else {}
    for key in keys:
        if key not in before or holder[key] != before[key]:
            yield holder, key
            yield from _places(holder[key], before.get(key))


def break_one(random: Random, body: Json, start: Json) -> None:
    """Breaks one value. Half of the time it picks among the values that were added to `start`."""
    places = list(_places(body, random.choice([start, None])))
    if not places:
        return
    holder, key = random.choice(places)
    value = holder[key]
    roll = random.random()
    if roll < 0.22:
        del holder[key]
    elif roll < 0.25:
        holder[key] = None
    elif roll < 0.28:
        holder[key] = 7 if isinstance(value, str) else "seven"
    else:
        holder[key] = _invalid_value(random, value)


def _invalid_value(random: Random, value: Json) -> Json:
    match value:
        case bool():
            return not value
        case int() | float():
            return random.choice(BAD_NUMBERS)
        case str():
            near = [value.swapcase(), value + "x", "-" + value, value + " ", value[:-1]]
            return random.choice(random.choice([BAD_TEXT, near]))
        case list():
            return random.choice([[], value + copy.deepcopy(value[:1])])
        case dict() if value:
            return random.choice([{}, value | {random.choice(BAD_KEYS): copy.deepcopy(value[min(value)])}])
    return value
