"""Values that a person might write. `plausible.tsv` gives them by `Type.field`, or by `field` for any type."""

import copy
import pathlib
from random import Random

from .fields import Field, Json, fields_of, short_type_name
from .minimal import TYPES

_ROWS = [line.split("\t") for line in pathlib.Path(__file__).with_suffix(".tsv").read_text().splitlines()[1:]]
BY_FIELD = {name: values.split("|") for names, values in _ROWS for name in names.split()}
BY_TYPE: dict[str, list[Json]] = {
    "string": ["web", "main", "data", "cache", "blue", "edge-1", "v2"],
    "int32": [0, 1, 1, 1, 2, 2, 5, 30, 200000],
    "int64": [0, 1, 1, 2, 30, 1000, 200000],
    "double": [0, 1.5, 10],
    "bool": [True, True, False],
    "bytes": ["aGVsbG8=", ""],
    "Quantity": ["1", "2", "500m", "0.5", "1Gi", "1024Mi", "1e3", "1500u"],
    "IntOrString": [0, 1, 2, "25%", "100%"],
    "Time": ["2024-05-06T07:08:09Z", "2024-05-06T09:08:09+02:00"],
    "MicroTime": ["2024-05-06T07:08:09.123456Z"],
    "RawExtension": [{"mode": "fast"}],
    "FieldsV1": [{"f:metadata": {"f:labels": {"f:app": {}}}}],
    "JSON": ["web", 1],
    "JSONSchemaPropsOrArray": [{"type": "string"}],
    "JSONSchemaPropsOrBool": [True, {"type": "string"}],
    "JSONSchemaPropsOrStringArray": [["web"]],
}
RESOURCES = ["cpu", "cpu", "memory", "memory", "storage", "ephemeral-storage", "example.com/gpu", "hugepages-2Mi"]
QUOTA_RESOURCES = ["pods", "requests.cpu", "limits.memory", "requests.storage", "count/jobs.batch"]
OLD_LABELS = ["beta.kubernetes.io/os", "node-role.kubernetes.io/master"]


def key(random: Random, field: Field) -> str:
    if short_type_name(field.holds) == "Quantity":
        return random.choice(RESOURCES + (QUOTA_RESOURCES if "Quota" in field.owner else []))
    if field.name in ("nodeSelector", "matchLabels") and random.random() < 0.2:
        return random.choice(OLD_LABELS)
    return random.choice(["app", "tier", "size", "example.com/team" if "ata" not in field.name else "app.conf"])


def value(random: Random, field: Field, holds: str) -> Json:
    """A value for `holds`, which is the field's type or that of something in its list or map."""
    if holds.startswith("[]"):
        items = [value(random, field, holds[2:]) for _ in range(random.choice([1, 1, 1, 2]))]
        return [item for index, item in enumerate(items) if item not in items[:index] or random.random() < 0.3]
    if holds.startswith("{}"):
        return {key(random, field): value(random, field, holds[2:]) for _ in range(random.choice([1, 2]))}
    if short_type_name(holds) not in BY_TYPE:
        return _structure(random, holds)
    listed = BY_FIELD.get(f"{short_type_name(field.owner)}.{field.name}") or BY_FIELD.get(field.name, [])
    if holds == "string":
        return random.choice(listed or BY_TYPE[holds])
    numbers = [int(text) for text in listed if text.isdigit() and short_type_name(holds).lower().startswith("int")]
    return copy.deepcopy(random.choice(numbers or BY_TYPE[short_type_name(holds)]))


def _structure(random: Random, type_name: str) -> Json:
    starts = TYPES.get(type_name.removeprefix("api.")) or TYPES.get(short_type_name(type_name), [{}])
    made = copy.deepcopy(random.choice(starts))
    for field in fields_of(type_name):
        if field.required and field.name not in made:
            made[field.name] = value(random, field, field.holds)
    return made
