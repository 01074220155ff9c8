"""Reads the table of Kubernetes' fields, and answers which fields each type has."""

import csv
import functools
import pathlib
from dataclasses import dataclass
from typing import Any

Json = Any
TABLE = pathlib.Path(__file__).resolve().parents[2] / "crates/model/schema/kubernetes-fields.tsv"
PACKAGES = {
    "apiextensions.k8s.io": "apiextensions-apiserver.pkg.apis.apiextensions",
    "apiregistration.k8s.io": "kube-aggregator.pkg.apis.apiregistration",
}


@dataclass(frozen=True)
class Field:
    owner: str
    name: str
    holds: str
    required: bool


def short_type_name(type_name: str) -> str:
    return type_name.rpartition(".")[2]


def element(holds: str) -> str:
    """Returns the type that remains when all list and map wrappers are removed."""
    return holds.lstrip("[]{}")


@functools.cache
def _rows() -> dict[str, list[dict[str, str]]]:
    by_type: dict[str, list[dict[str, str]]] = {}
    with TABLE.open(newline="") as file:
        for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            # The real server is of the first version.
            if "since=" not in (row["facts"] or ""):
                by_type.setdefault(row["type"], []).append(row)
    return by_type


@functools.cache
def fields_of(type_name: str) -> tuple[Field, ...]:
    """Inlined types are flattened, and `apiVersion` and `kind` left out. A scalar has no fields."""
    found: list[Field] = []
    for row in _rows().get(type_name, []):
        if row["field"] == "(inline)" and short_type_name(row["holds"]) != "TypeMeta":
            found += fields_of(row["holds"])
        elif not row["field"].startswith("("):
            found.append(Field(type_name, row["field"], row["holds"], "required" in (row["facts"] or "").split()))
    return tuple(found)


@functools.cache
def reachable(type_name: str) -> frozenset[Field]:
    """Every field in the type or below it."""
    found: set[Field] = set()
    pending = [type_name]
    while pending:
        fresh = set(fields_of(pending.pop())) - found
        found |= fresh
        pending += [element(field.holds) for field in fresh]
    return frozenset(found)


def used(value: Json, holds: str) -> set[Field]:
    """The fields that a value sets."""
    if holds.startswith("[]") and isinstance(value, list):
        return set().union(*(used(item, holds[2:]) for item in value))
    if not isinstance(value, dict):
        return set()
    if holds.startswith("{}"):
        return set().union(*(used(item, holds[2:]) for item in value.values()))
    present = [field for field in fields_of(holds) if field.name in value]
    return set(present).union(*(used(value[field.name], field.holds) for field in present))


def type_of(api_version: str, kind: str) -> str:
    group, _, version = api_version.rpartition("/")
    package = PACKAGES.get(group, "api." + (group.partition(".")[0] or "core"))
    return f"{package}.{version}.{kind}"
