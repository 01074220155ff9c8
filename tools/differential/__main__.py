"""Sends generated objects of every kind to two API servers as dry runs, and lists where their answers differ.

    python3 -m tools.differential KUBERNETES/kubeconfig CORACLE/kubeconfig --seed 7

A difference is shown as `reference | candidate`. Both servers gain a namespace, `differential`. The update and
status routes also store one small object of each kind, so give them servers that you will throw away.
"""

import argparse
import json
import sys

from .fields import Json
from .generate import generate, minimal
from .report import Report
from .server import NAMESPACE, Answer, Kind, Server


def stored(server: Server, kind: Kind) -> Json:
    sample = minimal(kind.api_version, kind.name)
    path = f"{kind.collection}/{sample['metadata']['name']}"
    answer = server.send("GET", path)
    if answer.code == 404:
        answer = server.send("POST", kind.collection, sample)
    if answer.code not in (200, 201):
        sys.exit(f"cannot store {path}: {answer.body['message']}")
    del answer.body["apiVersion"], answer.body["kind"]
    answer.body["metadata"].pop("managedFields", None)
    # Both servers must start from the same shape, or one seed makes two different objects.
    if kind.name == "CertificateSigningRequest":
        answer.body["spec"] = sample["spec"]
    if kind.name == "FlowSchema":
        answer.body["status"] = {}
    return answer.body


def attempt(server: Server, kind: Kind, route: str, seed: str) -> tuple[Json, Answer]:
    start = minimal(kind.api_version, kind.name) if route == "create" else stored(server, kind)
    body = {"apiVersion": kind.api_version, "kind": kind.name}
    body |= generate(seed, kind.type_name, start, "status" if route == "status" else None)
    if route == "create":
        return body, server.send("POST", f"{kind.collection}?dryRun=All", body)
    path = f"{kind.collection}/{start['metadata']['name']}" + ("/status" if route == "status" else "")
    return body, server.send("PUT", f"{path}?dryRun=All", body)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="differential", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("reference", help="the kubeconfig of Kubernetes")
    parser.add_argument("candidate", help="the kubeconfig of `coracle up --api-only`")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=5000, help="how many objects; the kinds take turns")
    parser.add_argument("--route", choices=["create", "update", "status"], default="create")
    parser.add_argument("--kind", action="append", help="only this kind; may be repeated")
    parser.add_argument("--causes", action="store_true", help="also list the differences in the causes of a 422")
    parser.add_argument("--show", type=int, nargs="+", metavar="N", help="print only these objects, with both answers")
    parser.add_argument("--at-least", type=float, default=98, metavar="PERCENT", help="fail if fewer agree")
    return parser.parse_args()


def main() -> int:
    options = arguments()
    servers = Server(options.reference), Server(options.candidate)
    for server in servers:
        server.send("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    kinds = [kind for kind in servers[0].kinds() if kind.name in (options.kind or [kind.name])]
    kinds = [kind for kind in kinds if kind.has_status or options.route != "status"]
    if not kinds:
        sys.exit("the reference serves no such kind on this route")
    report = Report()
    for number in options.show or range(options.count):
        kind = kinds[number % len(kinds)]
        sent, answers = zip(
            *(attempt(server, kind, options.route, f"{options.seed}/{number}") for server in servers), strict=True
        )
        report.add(number, kind, sent, *answers)
        if options.show:
            print(
                f"#{number} {json.dumps(sent[0])}",
                *(f"{each.code} {json.dumps(each.body)}" for each in answers),
                sep="\n",
            )
    print(*report.lines(options.causes), sep="\n")
    return int(report.agreed * 100 < options.at_least * report.total)


if __name__ == "__main__":
    sys.exit(main())
