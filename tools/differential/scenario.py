"""The life of one generated object: a trial create, a real one, and a few writes to each of its routes.

A scenario is recorded from one server and replayed against another. It is plain JSON, because the corpus stores it.
"""

import time
from collections.abc import Iterator
from random import Random
from typing import TypedDict

from . import mask
from .fields import Json
from .gates import affected_paths
from .generate import generate
from .minimal import minimal
from .server import Kind, Response, Server

WRITES_PER_ROUTE = 3
# Storing a generated one of these would change later answers, or make the server call out. So one harmless sample of
# each is kept, and every write to it is a dry run.
KINDS_WITH_SIDE_EFFECTS = {
    "APIService",
    "CustomResourceDefinition",
    "FlowSchema",
    "IPAddress",
    "LimitRange",
    "MutatingWebhookConfiguration",
    "Namespace",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "ResourceQuota",
    "ServiceCIDR",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
}
# Where most of the changes that are sent to a subresource go.
FOCUS = {
    "approval": ("status",),
    "ephemeralcontainers": ("spec", "ephemeralContainers"),
    "finalize": ("spec",),
    "resize": ("spec", "containers", "resources"),
    "status": ("status",),
}
ROUTES = ["create", "update", *FOCUS]


class Outcome(TypedDict):
    """The parts of a response that are compared. Message text is not among them."""

    code: int
    reason: str  # With the group and the kind that the failure names.
    causes: list[str]
    warnings: int
    body: Json


class Step(TypedDict):
    route: str  # create, update, or a subresource
    dryRun: bool
    request: Json
    outcome: Outcome


class Scenario(TypedDict):
    number: int
    collection: str
    name: str
    sample: Json  # The object that is kept, for a kind with side effects. Otherwise null.
    steps: list[Step]


def outcome(answer: Response, request: Json) -> Outcome:
    failure = {} if answer.succeeded else answer.body
    details = failure.get("details") or {}
    causes = details.get("causes", [])
    return {
        "code": answer.code,
        "reason": " ".join(filter(None, [failure.get("reason"), details.get("group"), details.get("kind")])),
        "causes": sorted(f"{cause.get('field', '')} {cause.get('reason', '')}" for cause in causes),
        "warnings": len(answer.warnings),
        "body": mask.answer(answer.body, request) if answer.succeeded else None,
    }


class ScenarioObject:
    """A scenario's object on one server. Leaving the `with` block deletes it."""

    def __init__(self, server: Server, scenario: Scenario) -> None:
        self._server = server
        self._scenario = scenario
        self._path = f"{scenario['collection']}/{scenario['name']}"
        self.stored: Json = None

    def __enter__(self) -> "ScenarioObject":
        if self._scenario["sample"]:
            self._server.send("POST", self._scenario["collection"], self._scenario["sample"])
            self.stored = self._wait_until_established()
        return self

    def __exit__(self, *_: object) -> None:
        if self.stored and not self._scenario["sample"]:
            self._server.send("DELETE", f"{self._path}?gracePeriodSeconds=0&propagationPolicy=Background")
            self._server.send("PATCH", self._path, {"metadata": {"finalizers": None}})

    def _wait_until_established(self) -> Json:
        """Returns the stored object. For a CRD, it waits for the status, which the server writes a moment later."""
        for _ in range(600):
            stored = self._server.send("GET", self._path).body
            if stored.get("kind") != "CustomResourceDefinition" or stored["status"]["acceptedNames"]["kind"]:
                conditions = stored.get("status", {}).get("conditions") or []
                if all(condition["status"] == "True" for condition in conditions):
                    return stored
            time.sleep(0.05)
        raise TimeoutError(f"{self._path} did not become established")

    def send(self, route: str, dry_run: bool, request: Json) -> Response:
        paths = {"create": self._scenario["collection"], "update": self._path}
        path = paths.get(route, f"{self._path}/{route}") + ("?dryRun=All" if dry_run else "")
        answer = self._server.send("POST" if route == "create" else "PUT", path, mask.resolve(request, self.stored))
        if answer.succeeded and not dry_run:
            self.stored = answer.body
        return answer


def record(
    server: Server, kind: Kind, seed: int, number: int, routes: set[str], feature_gates: str = ""
) -> tuple[Scenario, list[Response]]:
    """Generates a scenario while it runs on the server, since each write starts from what the last one stored."""
    random = Random(f"{seed}/{number}")
    header = {"apiVersion": kind.api_version, "kind": kind.name}
    favoured = affected_paths(kind.type_name, feature_gates)
    has_side_effects = kind.name in KINDS_WITH_SIDE_EFFECTS
    start = minimal(kind.api_version, kind.name, "sample" if has_side_effects else f"stored-{seed}-{number}")
    scenario: Scenario = {
        "number": number,
        "collection": kind.collection,
        "name": start["metadata"]["name"],
        "sample": header | start if has_side_effects else None,
        "steps": [],
    }
    answers = []
    with ScenarioObject(server, scenario) as subject:

        def send(route: str, dry_run: bool, body: Json) -> None:
            request = header | body
            answer = subject.send(route, dry_run, request)
            # A few requests make Kubernetes panic and drop the connection, which leaves nothing to compare.
            if answer.code:
                answers.append(answer)
                seen = outcome(answer, request)
                scenario["steps"].append({"route": route, "dryRun": dry_run, "request": request, "outcome": seen})

        if "create" in routes:
            trial = minimal(kind.api_version, kind.name, "trial.v2" if random.random() < 0.1 else "trial")
            if "RelaxedServiceNameValidation" in feature_gates and random.random() < 0.2:
                trial["metadata"]["name"] = "1-trial"
            send("create", True, generate(random, kind.type_name, trial, favoured=favoured))
        later = [route for route in ("update", *kind.subresources) if route in routes]
        for attempt in ("generated", "generated", "minimal"):
            if later and not subject.stored:
                body = (
                    generate(random, kind.type_name, start, faults=False, favoured=favoured)
                    if attempt == "generated"
                    else start
                )
                send("create", False, body | {"metadata": body["metadata"] | {"name": scenario["name"]}})
        for route in random.sample(later * WRITES_PER_ROUTE, len(later) * WRITES_PER_ROUTE) if subject.stored else []:
            asked = [step["request"] for step in scenario["steps"] if not step["dryRun"]]
            current = mask.request(subject.stored, asked)
            send(
                route,
                has_side_effects,
                generate(random, kind.type_name, current, FOCUS.get(route, ()), max_additions=3, favoured=favoured),
            )
    return scenario, answers


def replay(server: Server, scenario: Scenario) -> Iterator[tuple[Step, Response]]:
    """Stops after a write that left the two servers with different objects."""
    with ScenarioObject(server, scenario) as subject:
        for step in scenario["steps"]:
            answer = subject.send(step["route"], step["dryRun"], step["request"])
            yield step, answer
            if not step["dryRun"] and outcome(answer, step["request"])["body"] != step["outcome"]["body"]:
                return
