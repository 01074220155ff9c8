"""Masks the values that differ between any two servers: uid, revision, current time, allocated addresses and caller."""

import datetime
import json
import re
from collections.abc import Callable

from .fields import Json

CHOSEN = "<chosen>"  # Any value, but there must be one.
IGNORED = "<ignored>"  # Any value, or none.
STORED = "<stored>"  # In a request, this and a JSON pointer stand for the value in the server's own object.

ALLOCATED = {"clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"}
REQUESTER = ["username", "uid", "groups", "extra"]
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def answer(body: Json, request: Json) -> Json:
    """An object that a server returned, in the form in which it is compared."""
    generated = "" if (request.get("metadata") or {}).get("name") else body["metadata"]["name"]
    hidden = _replace(body, [request], generated, lambda _: CHOSEN)
    # A dry run may echo these, but neither is stored as it was sent.
    hidden["metadata"] |= {"resourceVersion": IGNORED, "selfLink": IGNORED}
    # The order of the entries depends on the second in which each was written.
    hidden["metadata"].get("managedFields", []).sort(key=_manager)
    if body.get("kind") == "CertificateSigningRequest":
        hidden["spec"] |= dict.fromkeys(REQUESTER, IGNORED)
    return hidden


def request(stored: Json, earlier: list[Json]) -> Json:
    """Turns a stored object into an update that can be sent to any server. `earlier` are the requests so far."""
    hidden = _replace(stored, earlier, "", lambda pointer: STORED + pointer)
    del hidden["apiVersion"], hidden["kind"]
    hidden["metadata"].pop("managedFields", None)
    hidden["metadata"]["resourceVersion"] = f"{STORED}/metadata/resourceVersion"
    if stored["kind"] == "CertificateSigningRequest":
        hidden["spec"] = {name: value for name, value in hidden["spec"].items() if name not in REQUESTER}
    return hidden


def resolve(value: Json, stored: Json) -> Json:
    """The reverse of `request`. A pointer that a fault has spoiled stays as text."""
    if isinstance(value, dict):
        return {key: resolve(item, stored) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve(item, stored) for item in value]
    if not isinstance(value, str) or not value.startswith(f"{STORED}/"):
        return value
    try:
        for step in value.split("/")[1:]:
            stored = stored[int(step)] if isinstance(stored, list) else stored[step.replace("~1", "/")]
    except (LookupError, ValueError, TypeError):
        return value
    return stored


def _manager(entry: Json) -> list[str]:
    return [entry.get(field, "") for field in ("manager", "operation", "subresource", "apiVersion")]


def _is_current_time(text: str) -> bool:
    if not TIME.fullmatch(text):
        return False
    return abs(datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(text)) < datetime.timedelta(days=1)


def _replace(body: Json, requests: list[Json], generated_name: str, placeholder: Callable[[str], str]) -> Json:
    asked = json.dumps(requests)
    unique = [text for text in (body["metadata"].get("uid"), generated_name) if text]

    def visit(value: Json, name: str, pointer: str) -> Json:
        if isinstance(value, dict):
            return {key: visit(item, key, f"{pointer}/{key.replace('/', '~1')}") for key, item in value.items()}
        if isinstance(value, list):
            return [visit(item, name, f"{pointer}/{index}") for index, item in enumerate(value)]
        allocated = name in ALLOCATED and value != "None" and json.dumps(value) not in asked
        varies = isinstance(value, str) and (_is_current_time(value) or any(text in value for text in unique))
        return placeholder(pointer) if allocated or varies else value

    return visit(body, "", "")
