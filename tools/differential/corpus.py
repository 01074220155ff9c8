"""Records the corpus that `cargo test` replays: a selection of generated requests, with Kubernetes' answers.

    python3 -m tools.differential.corpus
    python3 -m tools.differential.corpus --feature-gates ImageVolume=true --name gates-on

It starts a server, unless it is given the kubeconfig of a new one that you will throw away. With `--feature-gates` it
records a smaller corpus, of the kinds that those gates affect. It keeps a request only if the answer shows something
that no earlier one did, and it never asks Coracle, so the choice cannot favour what Coracle gets right.
"""

import argparse
import gzip
import json
import pathlib
import re
from collections.abc import Hashable, Iterator

from . import servers
from .compare import generalize_path
from .fields import type_of, used
from .gates import affected_paths
from .scenario import ROUTES, Scenario, Step, record
from .server import Kind, Response, Server

FOLDER = pathlib.Path(__file__).resolve().parents[2] / "crates/server/apiserver/tests/api"
SEED = 1
OBJECTS_OF_EACH_KIND = 60
# Pods get this many more, because they have a third of all fields.
# A kind that is rarely invalid gets up to this many.
EXTRA_OBJECTS = 600
# A corpus for feature gates has fewer of each kind, and this many more pods.
GATED_OBJECTS_OF_EACH_KIND = 10
GATED_PODS = 200
# The rules for metadata and for a pod spec are the same in every kind, so this prefix is removed from paths.
SHARED_PATH = re.compile(r"^(spec\.jobTemplate\.)?(spec\.)?template\.")


def features(step: Step, answer: Response) -> set[Hashable]:
    """Returns the behaviours that a request covers. Warnings are told apart by their wording, which is not stored."""
    request = step["request"]
    outcome = step["outcome"]
    route = (request["apiVersion"], request["kind"], step["route"])
    found: set[Hashable] = {(route, outcome["code"], outcome["warnings"] > 0)}
    for cause in map(generalize_path, outcome["causes"]):
        if cause.startswith("metadata.") and not cause.startswith("metadata.annotations"):
            found |= {cause, (route, "metadata")}
        elif SHARED_PATH.match(cause) or (request["kind"] == "Pod" and cause.startswith("spec.")):
            found |= {re.sub(r"^.*?[cC]ontainers\[\]", "", SHARED_PATH.sub("", cause)), (route, "pod spec")}
        else:
            found.add((route, ".".join(cause.split(".")[-3:])))
    if outcome["body"]:
        found |= used(outcome["body"], type_of(request["apiVersion"], request["kind"]))
    for warning in answer.warnings:
        if "unknown field" not in warning:
            wording = re.sub(r'\\".*?\\"|\d+|\{.*\}', "", generalize_path(warning))
            found.add((request["kind"], step["route"], wording.rpartition(": ")[2]))
    return found


def is_nondeterministic(step: Step) -> bool:
    """Whether the response varies: Kubernetes numbers a StatefulSet's claim volumes in the order of a Go map."""
    blames_volume = any(".volumes[" in cause for cause in step["outcome"]["causes"])
    return blames_volume and len(step["request"].get("spec", {}).get("volumeClaimTemplates") or []) > 1


def keep_what_is_new(scenario: Scenario, answers: list[Response], seen: set[Hashable]) -> list[Step]:
    """The steps that show something new, and the writes that lead up to them."""
    kept: list[Step] = []
    stored: list[Step] = []
    for step, answer in zip(scenario["steps"], answers, strict=True):
        fresh = set() if is_nondeterministic(step) else features(step, answer) - seen
        seen |= fresh
        if fresh:
            kept += [*stored, step]
            stored = []
        elif answer.succeeded and not step["dryRun"]:
            stored.append(step)
    return kept


def kinds_in_order(kinds: list[Kind], seen: set[Hashable]) -> Iterator[Kind]:
    """Every kind equally often, then pods, then any kind that has a route with no invalid request yet."""
    yield from kinds * OBJECTS_OF_EACH_KIND
    yield from [kind for kind in kinds if kind.name == "Pod"] * EXTRA_OBJECTS
    for kind in kinds * EXTRA_OBJECTS:
        routes = [(kind.api_version, kind.name, route) for route in ("create", "update", *kind.subresources)]
        if any(seen.isdisjoint({(route, 422, False), (route, 422, True)}) for route in routes):
            yield kind


def gated_kinds(kinds: list[Kind], feature_gates: str) -> list[Kind]:
    affected = [kind for kind in kinds if affected_paths(kind.type_name, feature_gates)]
    return affected * GATED_OBJECTS_OF_EACH_KIND + [kind for kind in affected if kind.name == "Pod"] * GATED_PODS


def record_all(server: Server, feature_gates: str) -> list[Scenario]:
    seen: set[Hashable] = set()
    kinds = gated_kinds(server.kinds(), feature_gates) if feature_gates else kinds_in_order(server.kinds(), seen)
    scenarios = []
    for number, kind in enumerate(kinds):
        scenario, answers = record(server, kind, SEED, number, set(ROUTES), feature_gates)
        scenario["steps"] = keep_what_is_new(scenario, answers, seen)
        if scenario["steps"]:
            scenarios.append(scenario)
    # Similar objects compress better when they are adjacent.
    return sorted(scenarios, key=lambda scenario: scenario["collection"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reference", nargs="?", help="the kubeconfig of Kubernetes")
    parser.add_argument("--name", help="write corpus-NAME.jsonl.gz, whose first line has the gates and runtime config")
    servers.add_arguments(parser)
    options = parser.parse_args()
    if (options.feature_gates or options.runtime_config) and not options.name:
        parser.error("a corpus with other flags needs a --name")
    with servers.reference(options) as server:
        scenarios = record_all(server, options.feature_gates)
    header = [{"featureGates": options.feature_gates, "runtimeConfig": options.runtime_config}] if options.name else []
    lines = "".join(json.dumps(line, separators=(",", ":"), sort_keys=True) + "\n" for line in [*header, *scenarios])
    path = FOLDER / (f"corpus-{options.name}.jsonl.gz" if options.name else "corpus.jsonl.gz")
    path.write_bytes(gzip.compress(lines.encode(), mtime=0))
    requests = sum(len(scenario["steps"]) for scenario in scenarios)
    print(f"{requests} requests about {len(scenarios)} objects, in {path.stat().st_size} bytes: {path}")


if __name__ == "__main__":
    main()
